#!/usr/bin/env bash
# Gives the sandbox what a reader has outside the cluster: a registry with TLS, which also answers for the public ones, a web
# server in place of GitHub's, and two addresses for web servers. It runs in the sandbox's scratch directory.
set -euo pipefail
[[ -n ${FLOTILLA_SANDBOX_TOOLS:-} ]] || { echo "outside.sh runs only in a test's sandbox" >&2; exit 1; }

# This script writes to /etc, and the GPU stack's pods make directories in /etc, /usr/local and /dev. None of that may reach the machine.
for directory in /etc /usr/local; do
  mkdir -p "overlay$directory"/{upper,work}
  mount -t overlay -o "lowerdir=$directory,upperdir=$PWD/overlay$directory/upper,workdir=$PWD/overlay$directory/work" overlay "$directory"
done
mkdir dev
mount -t tmpfs tmpfs dev
cp --archive --one-file-system /dev/. dev
mount --bind /dev/pts dev/pts
mount --rbind dev /dev

registries=(registry.example.com registry-1.docker.io registry.k8s.io nvcr.io)
printf '%s\n' "127.0.0.1 localhost" "10.77.0.80 ${registries[*]}" "10.77.0.81 raw.githubusercontent.com" >/etc/hosts
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=outside -keyout outside.key \
  -addext "subjectAltName=$(printf 'DNS:%s,' "${registries[@]}")DNS:raw.githubusercontent.com" -out /etc/ssl/certs/outside.pem
ip address add 192.0.2.10/31 dev lo

cat >registry.yaml <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: $PWD/registry}}
http: {addr: "10.77.0.80:443", tls: {certificate: /etc/ssl/certs/outside.pem, key: outside.key}}
YAML
docker-registry serve registry.yaml &>registry.log &
env --chdir github openssl s_server -quiet -WWW -accept 10.77.0.81:443 -cert /etc/ssl/certs/outside.pem -key ../outside.key &>github.log &

curl --fail --silent --show-error --retry 60 --retry-delay 1 --retry-connrefused --noproxy '*' \
  --cacert /etc/ssl/certs/outside.pem https://registry.example.com/v2/
