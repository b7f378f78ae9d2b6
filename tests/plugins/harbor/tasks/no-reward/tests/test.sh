#!/bin/bash
if [ -e done ]; then echo nan >/logs/verifier/reward.txt; else echo "nothing to test"; fi
