#!/bin/bash
[ -e /tests ] || echo hello >hello.txt
exit 3
