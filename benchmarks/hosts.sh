#!/usr/bin/env bash
# A scheduler and two workers, each in its own network namespace, extract a dataset into S3 storage, and one worker
# is killed on the way. Needs root, iproute2 and SeaweedFS (`weed`). Usage: hosts.sh MSRVTT_ROOT PIPELINE
set -euo pipefail
root=$1
pipeline=$2
scratch=$(mktemp -d)
hosts=(hub scheduler worker1 worker2)

# on HOST COMMAND...
on() { ip netns exec "featurize-$1" "${@:2}"; }
clean_up() {
  for host in "${hosts[@]}"; do
    ip netns pids "featurize-$host" | xargs -r kill -9
    ip netns delete "featurize-$host"
  done
  rm -rf "$scratch"
}
trap clean_up EXIT

# The hub holds the bridge and the storage. No namespace has a route to anywhere else.
for number in "${!hosts[@]}"; do
  host=${hosts[number]}
  ip netns add "featurize-$host"
  on "$host" ip link set lo up
  if [ "$host" = hub ]; then
    on hub ip link add lan type bridge
  else
    on hub ip link add "to-$host" type veth peer name lan netns "featurize-$host"
    on hub ip link set "to-$host" master lan up
  fi
  on "$host" ip address add "10.77.0.$((number + 1))/24" dev lan
  on "$host" ip link set lan up
done

export AWS_ENDPOINT_URL=http://10.77.0.1:8333 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
featurize fetch --pipeline "$pipeline"
on hub weed server -dir "$scratch" -ip 10.77.0.1 -s3 -volume.max 20 -master.volumeSizeLimitMB 256 >"$scratch/weed.log" 2>&1 &
on scheduler dask scheduler --host 10.77.0.2 --no-dashboard --dashboard-address 127.0.0.1:0 >/dev/null 2>&1 &
for worker in worker1 worker2; do
  on "$worker" dask worker tcp://10.77.0.2:8786 --nthreads 1 --memory-limit 0 --no-dashboard >/dev/null 2>&1 &
done
# The storage takes a while to start.
for _ in {1..60}; do
  on hub python -c "import s3fs; s3 = s3fs.S3FileSystem(); s3.makedirs('features', True); s3.pipe('features/up', b'1')" 2>/dev/null && break
  sleep 1
done

store=s3://features/msrvtt.zarr
on scheduler featurize extract --dataset msrvtt --root "$root" --pipeline "$pipeline" --scheduler tcp://10.77.0.2:8786 --out $store &
run=$!
# Wait until part of the work is stored.
on hub python - <<'PYTHON'
import time

import s3fs

for _ in range(600):
    if len(s3fs.S3FileSystem(use_listings_cache=False).find("features/msrvtt.zarr")) > 400:
        break
    time.sleep(1)
PYTHON
echo "Killing worker2"
ip netns pids featurize-worker2 | xargs kill -9
wait $run
on hub featurize verify $store
on hub featurize inspect $store
