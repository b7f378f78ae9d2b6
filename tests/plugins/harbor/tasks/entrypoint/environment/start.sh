#!/bin/bash
echo "$MOTTO" >/run/motto
exec "$@"
