#!/bin/sh
# Builds the packages, archives and checksums. `make packages` runs it with a pinned nfpm.
#
#   NFPM        the nfpm program
#   VERSION     1.2.3, or 1.2.3-rc.1
#   ARCHES      Go's names for the processors
#   DIST        the folder for the results
#   MAINTAINER  who the packages say built them
set -eu
cd "$(dirname "$0")/.."
umask 022

: "${NFPM:=nfpm}" "${ARCHES:=amd64 arm64}" "${DIST:=dist}" "${MAINTAINER:=The sr authors}"
: "${VERSION:=$(packaging/version.sh)}"
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || date +%s)}"
VERSION=${VERSION#v}
if ! echo "$VERSION" | grep -Eqx '[1-9][0-9]*\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?'; then
	echo "VERSION is $VERSION; it must look like 1.2.3 or 1.2.3-rc.1, and sort above Choria Stream Replicator's 0.x" >&2
	exit 1
fi

STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
export VERSION MAINTAINER SOURCE_DATE_EPOCH STAGE
out=$STAGE/out
mkdir "$out"

# compile OS ARCH OUTPUT
compile() {
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$3" ./cmd/sr
}

# The files that are the same for every processor.
share=$STAGE/share
mkdir -p "$share/completion"
compile "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" "$STAGE/sr"
"$STAGE/sr" --help-man >"$STAGE/commands.1"
sed 's/^sr$/sr \\- replicate NATS JetStream streams/' "$STAGE/commands.1" packaging/files.1 >"$share/sr.1"
gzip -9n <"$share/sr.1" >"$STAGE/sr.1.gz"
"$STAGE/sr" --completion-script-bash >"$share/completion/sr.bash"
"$STAGE/sr" --completion-script-zsh >"$share/completion/_sr"
cp -R LICENSE config.yaml.example docs packaging/monitoring "$share"
find "$share" -name '*.go' -delete -o -name '*_test.*' -delete

cp packaging/systemd/stream-replicator.service "$STAGE/219.service"
cat packaging/systemd/stream-replicator.service packaging/systemd/sandbox.conf >"$STAGE/239.service"

# package FORMAT RELEASE SYSTEMD-VERSION
package() {
	RELEASE=$2 SYSTEMD=$3 "$NFPM" package --config packaging/nfpm.yaml --packager "$1" --target "$out" >/dev/null
}

for ARCH in $ARCHES; do
	export ARCH
	compile linux "$ARCH" "$STAGE/sr"
	package rpm 1.el7 219
	package rpm 1.el8 239
	package rpm 1.el9 239
	package deb 1 239

	archive=sr-$VERSION-linux-$ARCH
	cp -R "$share" "$STAGE/$archive"
	cp -RL packaging/helm "$STAGE/sr" "$STAGE/$archive"
	tar -C "$STAGE" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$archive.tar.gz" "$archive"
done

# A release page rewrites a ~ in a file's name, and the checksums would no longer find the file.
for file in "$out"/*~*; do
	[ ! -e "$file" ] || mv "$file" "${file%~*}-${file##*~}"
done
(cd "$out" && sha256sum -- * >../SHA256SUMS)

mkdir -p "$DIST"
rm -f "$DIST"/stream-replicator[-_]*.rpm "$DIST"/stream-replicator[-_]*.deb "$DIST"/sr-*.tar.gz
mv "$out"/* "$STAGE/SHA256SUMS" "$DIST"
ls "$DIST"
