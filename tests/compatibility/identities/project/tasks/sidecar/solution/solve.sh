#!/bin/bash
exec 3<>/dev/tcp/ledger/7000
echo paid >&3
cat <&3
