#!/bin/bash
# Starts Legation's agent. It runs at every boot, and again after a failure, so each step may be repeated.
# It is the same for every host: whatever differs is in files, which are read as data.
# With the argument `certificates` or `logins`, it only brings those up to date.
set -Eeuo pipefail
umask 077

root=${LEGATION_ROOT:-}
home=$root/var/lib/legation
boot=$home/boot config=$home/config state=$home/state
socket=${LEGATION_DOCKER_SOCKET:-/var/run/docker.sock}
user=65532
export DOCKER_CONFIG=$home/docker

say() { echo "legation: $*"; }
trap 'say "failed at line $LINENO; this is tried again" >&2' ERR

fetch() { curl --silent --show-error --fail --max-time 30 "$@"; }
metadata() { fetch --noproxy '*' "$@"; }
field() { tr -d '\n' | sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p" | sed 's|\\/|/|g'; }
pem() { printf %b "$(sed -nE 's/.*"'"$1"'": *"(([^"\\]|\\.)*)".*/\1/p' "$config/settings.json" | sed 's/\\"/"/g')"; }
exists() { docker container inspect "$1" >/dev/null 2>&1; }
log_in() { docker login --username "$2" --password-stdin "$1" >/dev/null 2>&1 || { say "$1 refused this VM's identity"; false; }; }

# Secrets go to curl on its standard input, and never on a command line.
fetch_logins() {
  local trust=()
  pem caBundle >"$boot/gateway-ca.crt"
  [[ -s $boot/gateway-ca.crt ]] && trust=(--cacert "$boot/gateway-ca.crt")
  sed 's/^/Authorization: Bearer /' |
    fetch "${trust[@]}" --request POST --header @- --output "$DOCKER_CONFIG/config.json" --url "$1"
}

gateway_login() { fetch_logins "$1" <"$config/code"; }

# SPIRE tells nobody that a token was shown twice. If an agent has attested before ours exists, the hub cuts it off.
show_token() {
  fetch_logins "$audience/v1/hosts/$(field agentID <"$config/settings.json")/registry" <"$home/spire/token" 2>/dev/null || true
}

aws_login() {
  local session role keys
  session="X-aws-ec2-metadata-token: $(metadata --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$2/latest/api/token")"
  role=$(metadata --header @- "$2/latest/meta-data/iam/security-credentials/" <<<"$session")
  keys=$(metadata --header @- "$2/latest/meta-data/iam/security-credentials/$role" <<<"$session")
  printf 'user = "%s:%s"\nheader = "x-amz-security-token: %s"\n' \
    "$(field AccessKeyId <<<"$keys")" "$(field SecretAccessKey <<<"$keys")" "$(field Token <<<"$keys")" |
    fetch --config - --aws-sigv4 "aws:amz:$4:ecr" --data '{}' --header 'Content-Type: application/x-amz-json-1.1' \
      --header 'X-Amz-Target: AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken' --url "$3" |
    field authorizationToken | base64 --decode | cut -d: -f2- | log_in "$1" AWS
}

azure_login() {
  metadata --header 'Metadata: true' --url "$2" | field access_token | tr -d '\n' |
    fetch --data grant_type=access_token --data-urlencode "service=$1" --data-urlencode access_token@- --url "$3" |
    field refresh_token | log_in "$1" 00000000-0000-0000-0000-000000000000
}

gcp_login() {
  metadata --header 'Metadata-Flavor: Google' --url "$2" | field access_token | log_in "$1" oauth2accesstoken
}

# Each line of the file is a function above, with its arguments. The method $1 is left out.
log_in_everywhere() {
  local method details
  while read -r method details; do
    [[ $method != "${1:-}" ]] || continue
    say "logging in through $method"
    read -r -a details <<<"$details"
    "${method}_login" "${details[@]}" </dev/null
  done <"$boot/logins"
}

# The agent and the updater pull with these, and cannot reach the cloud's identity themselves.
share_logins() {
  [[ -e $DOCKER_CONFIG/config.json ]] || return 0
  install -m 400 -o $user "$DOCKER_CONFIG/config.json" "$home/logins/new"
  mv "$home/logins/new" "$home/logins/config.json"
}

# The agent keeps trusted.crt up to date. Docker fails every pull if a link leads to no certificate, or to no file.
link_certificates() {
  local registry folder
  if [[ ! -e $state/trusted.crt && $(pem trustedCerts) ]]; then
    pem trustedCerts | install -m 644 -o $user -g $user /dev/stdin "$boot/trusted.crt"
    sync "$boot/trusted.crt"
    mv "$boot/trusted.crt" "$state/trusted.crt"
  fi
  while read -r registry; do
    folder=$root/etc/docker/certs.d/$registry
    if [[ -s $state/trusted.crt ]] && ! grep -q '^# Placeholder' "$state/trusted.crt"; then
      install -d -m 755 "$folder"
      ln -sfn "$state/trusted.crt" "$folder/legation.crt"
    else
      rm -f "$folder/legation.crt"
    fi
  done <"$boot/registries"
}

pull() {
  say "pulling $1"
  docker pull --quiet -- "$1" </dev/null
}

install -d -m 700 "$DOCKER_CONFIG"
install -d -m 700 -o $user -g $user "$state" "$home/updater" "$home/logins"
case ${1:-} in
certificates) link_certificates; exit ;;
logins) log_in_everywhere gateway; share_logins; exit ;;
esac
link_certificates
chmod 755 "$config"
if [[ -e $config/code ]]; then chown $user "$config/code"; fi
if ! command -v docker >/dev/null; then # cloud-init tries only once, and apt may have been locked then
  apt-get -o DPkg::Lock::Timeout=120 update
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 install --yes docker.io
fi
docker info >/dev/null

spire_image='' audience='' logins_url='' is_new='' workload_api=()
if [[ -e $boot/spire ]]; then
  read -r spire_image audience logins_url <"$boot/spire"
  workload_api=(--volume "$home/spire/api:/var/lib/legation/spire/api:ro")
  # shellcheck source=/dev/null
  source "$boot/spire.sh"
fi
# From when the updater writes this file until it removes it, the agent is the updater's. It writes it under this lock.
exec 9<"$home/updater"
flock 9
swapping() { [[ -e $home/updater/swap.v1.json ]]; }

if swapping || [[ -e $home/updater/installed ]] || exists legation-agent; then
  if [[ $spire_image ]]; then start_spire; fi
else
  if [[ -e $home/spire/token ]]; then show_token; fi
  log_in_everywhere
  if [[ $spire_image ]]; then
    pull "$spire_image"
    start_spire
  fi
  if [[ $logins_url ]]; then
    say "logging in through SPIRE"
    svid=$(ask_spire legation-spire api fetch jwt -audience "$audience" -output json)
    field svid <<<"$svid" | fetch_logins "$logins_url"
    log_in_everywhere # the hub's logins have replaced the cloud's
  fi
  while read -r image; do pull "$image"; done <"$boot/images"
  if [[ -e $boot/kubernetes ]]; then
    pull "$(<"$boot/kubernetes")" || say "Kubernetes work will fail for want of that image"
  fi
  share_logins
  is_new=yes
fi

image=$(head -n 1 "$boot/images")
common=(--restart always --read-only --tmpfs /tmp --cap-drop ALL --security-opt no-new-privileges
  --log-opt max-size=10m --user "$user:$user" --volume "$config:/var/lib/legation/config:ro"
  --group-add "$(stat -L -c %g "$socket")" --volume "$socket:/var/run/docker.sock"
  --volume "$home/logins:/var/lib/legation/logins:ro" --env DOCKER_CONFIG=/var/lib/legation/logins)
if [[ -e $boot/updater ]]; then
  exists legation-updater || docker create --name legation-updater "${common[@]}" \
    --volume "$state:/var/lib/legation/state:ro" --volume "$home/updater:/var/lib/legation/updater" \
    -- "$image" agent updater >/dev/null
  docker start legation-updater >/dev/null
fi
if swapping; then
  say "an upgrade is under way, and the updater finishes it"
else
  if [[ -e $home/updater/installed ]]; then
    read -r upgrade image runner <"$home/updater/installed"
    common+=(--env "LEGATION_UPGRADE=$upgrade" --env "LEGATION_RUNNER_IMAGE=$runner")
  fi
  exists legation-agent || docker create --name legation-agent "${common[@]}" "${workload_api[@]}" \
    --volume "$state:/var/lib/legation/state" --volume "$home/updater:/var/lib/legation/updater:ro" \
    -- "$image" agent host >/dev/null
  docker start legation-agent >/dev/null
  say "the agent is started"
fi
exec 9<&-

# If the agent does not come online, the console is all that the hub can read.
if [[ $is_new || -e $config/code ]]; then
  sleep 120
  rm -f "$config/code"
  say "the agent's last words are:"
  docker logs --tail 10 legation-agent 2>&1
fi
