#!/bin/bash
uploaded=$(ls -A /tests | xargs)
if [ "$(cat /app/hello.txt) $uploaded" = "hello eval.py kept.bak test.sh" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
exit 1
