#!/bin/bash
# Builds one release archive in dist/. Run it through "make dist", which sets the variables.
#
#   dist.sh ARCH PACKAGE...
set -euo pipefail
arch=$1
shift
name=gorun-$VERSION-linux-$arch
root=dist/$name
docs=$root/share/doc/gorun

case $arch in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*) echo "gorun builds for amd64 and arm64, not $arch" >&2 && exit 2 ;;
esac
cc=$machine-linux-gnu-gcc
[[ $arch == "$(go env GOHOSTARCH)" ]] && cc=$(go env CC)
export GOOS=linux GOARCH=$arch CGO_ENABLED=1 CC=$cc

sysroot=$SYSROOTS/$machine-conda-linux-gnu/sysroot
if ! command -v "${cc%% *}" >/dev/null; then
  CGO_ENABLED=0
  echo "no $cc: $name is built without NVML, and knows little of NVIDIA GPUs" >&2
elif [[ -d $sysroot ]]; then
  # Debian's cross compilers search their own C library before any --sysroot.
  export CGO_CFLAGS="-O2 '--sysroot=$sysroot' -isystem '$sysroot/usr/include'"
  export CGO_LDFLAGS="'--sysroot=$sysroot' '-B$sysroot/usr/lib64' '-L$sysroot/usr/lib64' '-L$sysroot/lib64'"
else
  echo "no glibc 2.28 in SYSROOTS: $name needs a C library as new as this machine's; put micromamba on PATH to fetch it" >&2
fi
go build -ldflags "-s -w $STAMP" -o "$root/bin/" "$@"

# The pages, and the files that they link to.
mkdir -p "$docs"
cp -R README.md docs examples "$docs"
{ grep -oh '](\.\./[^)#]*' docs/*.md | cut -c6-; grep -oh '](\.\./\.\./[^)#]*' docs/*/*.md | cut -c9-; } | sort -u | xargs cp -R --parents -t "$docs"

notice() {
  printf '\n==== %s ====\n\n' "$1"
  find "$2" -maxdepth 1 -type f \( -iname 'LICEN[CS]E*' -o -iname 'COPYING*' -o -iname 'NOTICE*' -o -iname 'PATENTS*' \) |
    sort | xargs -r -d '\n' cat | grep '' || { echo "$1 has no licence file" >&2 && exit 1; }
}
{
  echo "The programs in this archive contain the following software."
  notice "Go $(go env GOVERSION)" "$(go env GOROOT)"
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' "$@" | sort -u |
    while read -r module version dir; do
      notice "$module $version" "$dir"
      # NVIDIA's header has terms of its own.
      if [[ -f $dir/pkg/nvml/nvml.h ]]; then sed -n '1,/^ \*\//p' "$dir/pkg/nvml/nvml.h"; fi
    done
} >"$docs/THIRD-PARTY-NOTICES"

cp -R dist/share "$root"
tar -C "$root" --sort=name --owner=0 --group=0 --numeric-owner --mode=go+rX,go-w -czf "dist/$name.tar.gz" bin share
rm -r "$root"
