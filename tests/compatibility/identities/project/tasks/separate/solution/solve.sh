#!/bin/bash
mkdir out
echo 42 >out/answer.txt
touch out/scratch.tmp /srv/private
