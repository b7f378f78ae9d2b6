#!/bin/bash
if [ "$(stat -c %U /tmp/opened)" = worker ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
