#!/bin/bash
if [ "$(cat /tmp/dump.txt)" = paid ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
