#!/bin/bash
met() { "$@" && echo 1 || echo 0; }
seen="$FROM_HOST $DEFAULTED $LITERAL $FOR_SOLUTION$FOR_VERIFIER"
echo 0.5 >/logs/verifier/reward.txt
cat >/logs/verifier/reward.json <<END
{
  "reward": $(met cmp -s /seed.txt /copy.txt),
  "env": $(met [ "$seen" = 'blue plain x-${TASK_COLOUR} verifier' ]),
  "starts_at_root": $(met [ "$PWD" = / ])
}
END
