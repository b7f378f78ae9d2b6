#!/bin/bash
grep -q drafted text && reward=1 || reward=0.5
echo "{\"reward\": $reward, \"style\": 0.75}" >/logs/verifier/reward.json
