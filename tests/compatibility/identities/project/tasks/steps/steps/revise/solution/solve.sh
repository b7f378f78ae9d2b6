#!/bin/bash
[ -e /tests/test.sh ] || cp notes text
