#!/usr/bin/env bash
# Serves from all the GPUs of a Slurm job. Its arguments are tessera-server's:
#
#   sbatch --nodes 2 --gpus-per-node 4 deploy/slurm.sh --model /models/sdxl --parallel cfg=2,patch=4
#
# The programs must be on PATH, and every node must see the models and the current folder. A job
# without GPUs has one CPU worker on each node. `scancel --batch --signal TERM JOB` drains.
#
#SBATCH --job-name=tessera
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --signal=B:TERM@120
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 2
}

[[ -n ${SLURM_JOB_ID:-} ]] || fail "this is not a Slurm job: start it with sbatch"
nodes=$SLURM_JOB_NUM_NODES
workers_each=${SLURM_GPUS_ON_NODE:-1}
device=${SLURM_GPUS_ON_NODE:+cuda}

# Those of the server's flags that its workers take too.
shared_flags=(model model-dir model-config vae refiner ip-adapter image-encoder lora-dir controlnet
  random-weights log-format)
server_flags=("$@")
worker_flags=()
layout=
while (($#)); do
  flag=$1
  shift
  name=${flag%%=*}
  [[ $name == --parallel || " ${shared_flags[*]/#/--} " == *" $name "* ]] || continue
  if [[ $flag != *=* && $name != --random-weights ]]; then
    (($#)) || fail "$flag needs a value"
    flag+="=$1"
    shift
  fi
  if [[ $name == --parallel ]]; then layout=${flag#*=}; else worker_flags+=("$flag"); fi
done

# With too few workers, the server would hold the allocation and wait.
ranks=1
for mode in ${layout//,/ }; do
  [[ $mode =~ ^[a-z]+=([1-9][0-9]*)$ ]] || fail "--parallel $layout: write it as in cfg=2,patch=4"
  ranks=$((ranks * BASH_REMATCH[1]))
done
((ranks == nodes * workers_each)) ||
  fail "the job has $nodes × $workers_each workers, and --parallel${layout:+ $layout} is for $ranks"

folder=$PWD/tessera-$SLURM_JOB_ID
mkdir -p "$folder"
chmod 700 "$folder"
for secret in api-key worker-token; do
  od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$folder/$secret"
done

# These are defaults: flags and the caller's own variables come first.
worker_listen=${TESSERA_WORKER_LISTEN:-0.0.0.0:50052}
TESSERA_LISTEN=${TESSERA_LISTEN:-0.0.0.0:50051} \
  TESSERA_HTTP=${TESSERA_HTTP:-0.0.0.0:8000} \
  TESSERA_DEVICE=${TESSERA_DEVICE:-${device:-cpu}} \
  TESSERA_API_KEYS_FILE=${TESSERA_API_KEYS_FILE:-$folder/api-key} \
  TESSERA_READY_FILE=${TESSERA_READY_FILE:-$folder/ready.json} \
  tessera-server --worker-listen "$worker_listen" --worker-token-file "$folder/worker-token" \
  "${server_flags[@]}" &
server=$!
trap 'kill -TERM "$server" || true' TERM
echo "serving from $SLURMD_NODENAME; the key and the ready file are in $folder"

# One task has all of a node's GPUs, however the job asked for them: NCCL fails between ranks that
# Slurm has fenced off from each other's.
unset SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_TRES_PER_TASK SLURM_TRES_BIND
srun --nodes "$nodes" --ntasks "$nodes" --ntasks-per-node 1 --cpu-bind none --kill-on-bad-exit=1 \
  ${device:+--gpus-per-node "$workers_each" --gpu-bind none} \
  tessera-worker --coordinator "$SLURMD_NODENAME:${worker_listen##*:}" \
  --worker-token-file "$folder/worker-token" --workers "$workers_each" "${worker_flags[@]}" &
workers=$!

# Neither is of use without the other. Workers leave by themselves when the server stops in order.
while kill -0 "$server" 2>/dev/null && kill -0 "$workers" 2>/dev/null; do sleep 0.5; done
trap '' TERM
kill -INT "$server" 2>/dev/null || true
wait "$server" || {
  status=$?
  kill "$workers" 2>/dev/null || true
  exit "$status"
}
wait "$workers"
