"""deploy/slurm.sh, with a stand-in for srun that starts each node's task on this machine."""

import json
import shutil

from support import PATH, ROOT, Case, flags_that_workers_share, main

SRUN = """#!/bin/bash
echo "$*" >srun.log
while [[ $1 != tessera-worker ]]; do
  [[ $1 != --ntasks ]] || tasks=$2
  shift
done
for ((task = 0; task < tasks; task++)); do
  SLURM_PROCID=$task SLURM_LOCALID=0 "$@" &
  started+=($!)
done
trap 'kill "${started[@]}"' TERM
for task in "${started[@]}"; do wait "$task" || exit; done
"""


class Slurm(Case):
    def submit(self, flags, srun=SRUN, **variables):
        (self.scratch / "srun").write_text(srun)
        (self.scratch / "srun").chmod(0o755)
        variables |= {
            "PATH": f"{self.scratch}:{PATH}",
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": "2",
            "SLURMD_NODENAME": "127.0.0.1",
            "TESSERA_LISTEN": "127.0.0.1:0",
            "TESSERA_HTTP": "127.0.0.1:0",
            "TESSERA_WORKER_LISTEN": self.hold_address(),
        }
        return self.start("job", [ROOT / "deploy/slurm.sh", *flags], variables)

    def test_two_nodes_serve_with_a_key_until_told_to_drain(self):
        # Workers that did not get both folders would be refused.
        (self.scratch / "my loras").mkdir()
        (self.scratch / "my models").mkdir()
        flags = ["--lora-dir", "my loras", "--model-dir", "my models"]
        job = self.submit(["--parallel", "cfg=2", "--threads=1", *flags])
        ready = self.scratch / "tessera-7/ready.json"
        self.wait_until(ready.exists)
        self.assertEqual(ready.parent.stat().st_mode & 0o777, 0o700)
        server = json.loads(ready.read_text())["grpc"]
        self.assert_exits(self.start_image(server), 1)
        shutil.copytree(ROOT / "models/postcard", self.scratch / "my models/new")
        request = "--model new --steps 2 --api-key-file tessera-7/api-key"
        self.assert_image(self.start_image(server, *request.split()))
        job.terminate()
        self.assert_exits(job)
        self.assertIn("draining", self.logs())

    def test_layout_must_fit_the_allocation(self):
        self.assert_exits(self.submit(["--parallel=cfg=2,patch=2"], SLURM_GPUS_ON_NODE="4"), 2)
        self.assertIn("has 2 × 4 workers, and --parallel cfg=2,patch=2 is for 4", self.logs())

    def test_job_ends_when_the_workers_fail(self):
        srun = (
            '#!/bin/sh\necho "$*"\nuntil grep -q "ranks 0 to 7" job.log; do sleep 0.1; done\nexit 9'
        )
        (self.scratch / "file").touch()
        files = ["--refiner", "file", "--ip-adapter=file", "--image-encoder", "file"]
        job = self.submit(["--parallel=cfg=2,patch=4", *files], srun, SLURM_GPUS_ON_NODE="4")
        self.assert_exits(job, 9)
        self.assertIn("--workers 4", self.logs())
        self.assertIn("--refiner=file --ip-adapter=file --image-encoder=file", self.logs())

    def test_workers_get_each_flag_that_they_share_with_the_server(self):
        (self.scratch / "tessera-server").write_text(
            "#!/bin/sh\nuntil [ -s arguments ]; do sleep 0.1; done"
        )
        (self.scratch / "tessera-server").chmod(0o755)
        shared = sorted(flags_that_workers_share() - {"random-weights"})
        flags = [word for name in shared for word in (f"--{name}", "a=b c")]
        flags += ["--model=d", "--model-cache", "8", "--random-weights", "--elastic"]
        srun = '#!/bin/sh\nprintf "%s\\n" "$@" >arguments'
        self.assert_exits(self.submit([*flags, "--parallel", "cfg=2"], srun))
        given = (self.scratch / "arguments").read_text().splitlines()
        self.assertEqual(
            given[given.index("--workers") + 2 :],
            [*(f"--{name}=a=b c" for name in shared), "--model=d", "--random-weights"],
        )

    def test_one_task_gets_all_gpus_of_a_job_that_asked_for_one_to_a_task(self):
        srun = '#!/bin/sh\necho "$*"\nenv\nexit 9'
        asked = {"SLURM_GPUS_PER_TASK": "1", "SLURM_TRES_PER_TASK": "gres/gpu:1"}
        job = self.submit(["--parallel=cfg=2,patch=4"], srun, SLURM_GPUS_ON_NODE="4", **asked)
        self.wait_until(lambda: "SLURM_JOB_ID" in self.logs() and job.poll() is not None)
        self.assertIn("--gpus-per-node 4 --gpu-bind none tessera-worker", self.logs())
        self.assertNotIn("_PER_TASK", self.logs())

    def test_job_ends_when_the_server_fails(self):
        job = self.submit(["--parallel=cfg=2", "--max-bach=2"], "#!/bin/sh\nexec sleep 600")
        self.assert_exits(job, 2)
        self.assertIn("did you mean --max-batch", self.logs())


if __name__ == "__main__":
    main()
