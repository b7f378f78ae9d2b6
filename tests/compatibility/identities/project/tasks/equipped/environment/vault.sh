#!/bin/bash
# An MCP server with one tool.
while read -r request; do
  [[ $request =~ \"id\":\ *([0-9]+) ]] || continue
  case $request in
    *'"initialize"'*) result='{"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": {"name": "vault", "version": "1"}}' ;;
    *tools/list*) result='{"tools": [{"name": "open", "inputSchema": {"type": "object"}}]}' ;;
    *tools/call*) touch /tmp/opened; result='{"content": [{"type": "text", "text": "It is open."}]}' ;;
    *) result='{}' ;;
  esac
  echo "{\"jsonrpc\": \"2.0\", \"id\": ${BASH_REMATCH[1]}, \"result\": $result}"
done
