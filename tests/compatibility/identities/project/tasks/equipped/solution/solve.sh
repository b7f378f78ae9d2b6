#!/bin/bash
echo '{"id": 1, "method": "tools/call"}' | bash /opt/vault.sh
