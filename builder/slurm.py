"""Build on a SLURM cluster: `python builder/slurm.py builder/gap-3.toml /shared/gap-3`.

Run it on a node that can reach the Met, with the `dask` extra installed. The output directory and
GAPGEN_CACHE must be on a file system that the compute nodes share.
"""

import sys

from dask_jobqueue import SLURMCluster

import gapgen

if __name__ == "__main__":
    recipe_path, output_directory = sys.argv[1:]
    # Rendering is single-threaded, so each job runs one process per core.
    with SLURMCluster(cores=16, processes=16, memory="24GB", walltime="02:00:00") as cluster:
        cluster.scale(jobs=4)
        print(gapgen.build(recipe_path, out=output_directory, scheduler=cluster.scheduler_address))
