#!/bin/sh
# Prints the version of this checkout. A tagged commit has its tag's. Any other is a
# prerelease of the next patch, so that nightly packages sort by date between two releases.
set -eu
cd "$(dirname "$0")"

if tag=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null); then
	echo "${tag#v}"
	exit
fi

next=1.0.0
if tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' --exclude '*-*' 2>/dev/null); then
	last=${tag#v}
	next=${last%.*}.$((${last##*.} + 1))
fi
commit=$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=.%cd.g%h 2>/dev/null) || commit=
echo "$next-dev$commit"
