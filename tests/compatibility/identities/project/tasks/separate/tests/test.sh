#!/bin/bash
seen="$(cat out/answer.txt /logs/artifacts/note | xargs) $(ls . out | xargs)"
if [ "$seen" = "42 collected .: out seed.txt out: answer.txt" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
