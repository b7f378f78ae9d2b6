#!/bin/bash
if [ "$(cat text)" = "${WANTED:-$(cat /tests/wanted.txt)}" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
