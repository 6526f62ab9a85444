#!/bin/sh
# embed.sh OUTPUT FOLDER FILE...
# Writes C that defines, for each FOLDER/.../NAME.EXTENSION, its text as source_NAME.
set -eu
output=$1
folder=$2
shift 2
mkdir -p "$(dirname "$output")"
for file; do
    name=$(basename "$file")
    bytes=$(od -An -v -td1 "$folder/$file")
    echo "const char source_${name%.*}[] = {"
    echo "$bytes" | sed 's/[0-9][0-9]*/&,/g'
    echo "0};"
done >"$output.new"
mv "$output.new" "$output"
