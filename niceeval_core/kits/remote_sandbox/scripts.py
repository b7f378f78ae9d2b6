"""The `sh` scripts that give a remote sandbox its user and its workdir."""

# It starts as root. Arguments: `user[:group]`, a HOME to keep, the command.
AS_USER = r"""
_ne_find() (
    while IFS=: read -r name _ uid gid _ home _ || [ "$name" ]; do
        case $1 in "$name" | "$uid") echo "$uid:$gid:$name:$home"; exit;; esac
    done < /etc/passwd
    case $1 in *[!0-9]*) echo "the image has no user $1" >&2; exit 1;; esac
    echo "$1:0::/"
)
_ne_entry=$(_ne_find "${1%%:*}") || exit 126
IFS=: read -r _ne_uid _ne_gid _ne_name _ne_home <<END
$_ne_entry
END
case $1 in *:*) _ne_gid=${1#*:};; esac
export HOME="${2:-$_ne_home}" USER="$_ne_name" LOGNAME="$_ne_name"
shift 2
[ "$_ne_uid:$_ne_gid" = 0:0 ] && exec "$@"
[ "$_ne_name" ] && _ne_groups=--init-groups || _ne_groups=--clear-groups
for _ne_tool in /usr/bin/setpriv /bin/setpriv; do
    [ -x $_ne_tool ] && exec $_ne_tool --reuid="$_ne_uid" --regid="$_ne_gid" $_ne_groups "$@"
done
echo "user= needs setpriv in the image: install util-linux" >&2
exit 126
"""

# A home is no workdir: what programs keep there would count as the agent's changes.
FIND_WORKDIR = """
enter() { [ -w "$1" ] && mkdir -p "$1/workspace" && cd "$1/workspace"; }
case $PWD in /|"$1"|"$HOME") false;; *) [ -w . ];; esac ||
    enter "$HOME" || enter "${TMPDIR:-/tmp}" || exit
printf '%s' "$PWD"
"""
TRY_WORKDIR = 'cd /; mkdir -p "$1" 2>/dev/null && [ -w "$1" ] || printf %s "$(id -u):$(id -g)"'
GIVE_WORKDIR = 'cd /; mkdir -p "$1" && chown "$2" "$1"'
