#!/bin/bash
[ "$FOR_SOLUTION$FOR_VERIFIER" = solution ] && cp seed.txt copy.txt
