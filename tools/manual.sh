#!/bin/sh
# Writes gantry(1) from the command's own help, so that the two cannot differ.
# Usage: manual.sh GANTRY
set -eu

gantry=$1

escape() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\&&/"
}

cat <<END
.TH GANTRY 1 "" "$("$gantry" --version)" "User Commands"
.nh
.ad l
.SH NAME
gantry \\- run tensor graphs and models on the devices of a machine
.SH SYNOPSIS
.B gantry
.I COMMAND
.RI [ OPTION ...]
.SH COMMANDS
END
for command in $("$gantry" --help | sed -n 's/^  \([a-z-]*\) .*/\1/p'); do
    # The first line is the usage; an option and its help are two spaces apart or more.
    "$gantry" "$command" --help | escape | sed -e '1s/^Usage: \(.*\)/.SS "\1"/' -e '/^$/d' \
        -e 's/^  *\(\\-.*[^ ]\)   *\(.*\)/.TP\n.B \1\n\2/'
done
echo '.SH ENVIRONMENT'
env -i PATH="$PATH" "$gantry" settings | escape | sed -e 's/^GANTRY.*/.TP\n.B &/' -e 's/^  *//'
cat <<END
.SH EXIT STATUS
0 for success, 1 for a failure and 2 for wrong usage.
END
