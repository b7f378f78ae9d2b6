#!/bin/bash
seen="$(cat /tmp/who.txt) $(id -un) $(stat -c %U /srv)"
if [ "$seen" = "worker tester root" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
