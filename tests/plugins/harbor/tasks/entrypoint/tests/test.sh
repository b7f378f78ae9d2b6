#!/bin/bash
if [ "$(cat motto) $(wc -l </run/tries)" = "onward 3" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
