# shellcheck shell=bash disable=SC2034
# Sourced by the scripts that package the controllers. It sets what they share.
# PROFILE is release by default. quick builds much sooner, and debug reuses the tests' build. Neither is fit to ship.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
names=(serving external-service service-import gpu-cluster-policy)
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
version=$(cargo pkgid --locked flotilla-core)
version=${version##*[@#]}
profile=${PROFILE:-release}
triple=$(rustc --print host-tuple)
binaries=$target/$triple/$profile

build_static() {
  local build=(cargo build --locked --profile "$profile")
  [ "$profile" != debug ] || build=(hack/build)
  RUSTC_WORKSPACE_WRAPPER=$PWD/hack/static-rustc "${build[@]}"
  mkdir -p "$binaries"
  install --strip --target-directory "$binaries" "${names[@]/#/$target/$profile/flotilla-}"
}
