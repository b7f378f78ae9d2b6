# Sets $real to the program that the script in $0 stands in front of.
real=
IFS=:
for folder in $PATH; do
  candidate=$folder/${0##*/}
  [ "$folder" != "${0%/*}" ] && [ -f "$candidate" ] && [ -x "$candidate" ] && real=$candidate && break
done
unset IFS
[ -n "$real" ] || { echo "sh: ${0##*/}: command not found" >&2; exit 127; }
