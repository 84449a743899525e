#!/usr/bin/env bash
# Makes each mistake that the manual has a message for. test_messages.py runs it, in a folder with its inputs.

# rank CODE [FLAG...] runs that Python in each rank, with the package imported.
rank() {
    printf 'import os, sys, rankrun\n%s\n' "$1" >rank.py
    rankrun "${@:2}" rank.py
}

# model CONTENTS [PATH] checks a model with those bytes, as printf writes them.
model() {
    printf '%b' "$1" >"${2:-bad}"
    rankrun --check --model "${2:-bad}"
}

# A stall takes long, so it runs meanwhile.
printf 'import os, time\nif os.environ["RANK"] == "2":\n    time.sleep(99)\ntime.sleep(99)\n' >stall.py
rankrun -n 4 --stall-timeout 10s --on-stall fail stall.py &>stall.log &

# Starting
printf '[job]\ncommand = ./train\nrnaks = 4\n\n[model]\npath = model.safetensors\npolicy = clon\n' >job.ini
rankrun -c job.ini
rankrun job.ini
rankrun model.safetensors train.py
rankrun NAME=value ./train
rankrun --lr 0.1 train.py
printf '#!/bin/sh\r\n' >train
rankrun ./train
chmod +x train
rankrun train
rankrun ./train
python -m venv --without-pip bare
PYTHON_EXEC=bare/bin/python rankrun train.py
echo 'int main(void) { return 0; }' >empty.c
cc -shared empty.c -o libgone.so && cc empty.c -o needy -L. -Wl,--no-as-needed -lgone && rankrun ./needy
rankrun --check --model model.safetensors --policy h.11=clone
rankrun --check --model model.safetensors --policy 1:cow
rankrun --check --model huge.safetensors -n 1000 --policy clone
(ulimit -n 64 && rankrun -n 100 true)
rankrun --logs-specs custom train.py

# Models
rankrun --check --model hf:nobody/nothing
model 'version https://git-lfs.github.com/spec/v1\n'
model '<!DOCTYPE html>'
model ''
model '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
model 'PK\3\4\0\0\0\0\0\0'
model '\x80\2\x8a\nl\xfc\x9cF\xf9 j'
model 'GGUF\3\0\0\0\0\0\0\0'
head -c -1 model.safetensors >short && rankrun --check --model short
model '{"weight_map": {"wte.weight": "model.safetensors"}}' index.json
python -c 'import rankrun; rankrun.Bundle({"a": b"1"}).save("shard")'
model '{"weight_map": {"a": "shard", "b": "shard"}}' index.json

# Ranks
rank 'import signal
job = rankrun.init()
job.barrier()
if job.rank == 2:
    print("train: batch 118 is empty", file=sys.stderr)
    os.abort()
signal.pause()' -n 4
rank 'import ctypes; ctypes.memset(rankrun.init().model()["wte.weight"]._address, 0, 1)' \
    --model model.safetensors --policy readonly
rank 'job = rankrun.init(); job.rank and job.barrier()' -n 2
rank 'job = rankrun.init(); job.broadcast(bytearray(1), root=job.rank)' -n 2
rank 'rankrun.init().model()'
WORLD_SIZE=2 python rank.py
rank 'job = rankrun.init(); os.wait() if os.fork() else job.barrier()'
rankrun python -c 'import subprocess; subprocess.run(["python", "rank.py"])'
rank 'job = rankrun.init(); job.send(rankrun.Bundle({"x": b"1"}), 1 - job.rank, "shared")' -n 2
rankrun --timeout 10ms sleep infinity

# Forking
rank 'os.environ["RANK"]' --start-method fork
rankrun --start-method forkserver python rank.py
rank pass --start-method forkserver --preload absent
rank 'import threading; threading.Thread(target=threading.Event().wait, daemon=True).start(); rankrun.init()' \
    --start-method fork

# Python
rank 'import torch, traceback
def attempt(call, *args):
    try:
        call(*args)
    except rankrun.Error:
        traceback.print_exc()
layer = torch.nn.Linear(1, 1)
attempt(rankrun.Bundle({"weight": b"1", "other": b"1"}).load_into, torch.nn.Linear(1, 1, device="meta"))
rankrun.Bundle({"bias": torch.ones(1)}, "readonly").load_into(layer, strict=False)
attempt(layer.load_state_dict, {"bias": torch.zeros(1)}, False)
attempt(rankrun.spawn, print, [torch.ones(1).share_memory_()])
attempt(rankrun.spawn, print, [(_ for _ in ())])
torch.cuda.is_initialized = lambda: True
attempt(rankrun.init)
torch.cuda.is_initialized = lambda: False
layer.weight = torch.nn.Parameter(rankrun.init().model()["wte.weight"].torch())
attempt(rankrun.prepare_ddp, layer)' --start-method fork --model model.safetensors --policy shared
rank 'import torch; rankrun.init().model()["wte.weight"].torch().share_memory_()' --model model.safetensors
echo 'import rankrun; rankrun.spawn(print)' >unguarded.py && python unguarded.py

# Nodes. None of these ranks opens a connection.
rankrun --nnodes 1:4 train.py
PYTHON_EXEC=false rankrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint localhost:29400 train.py
rankrun --nnodes 2 --node-rank 1 train.py
rankrun --nnodes 2 --node-rank 0 --rdzv-backend c10d --rdzv-endpoint localhost:29400 true
SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=1 SLURM_PROCID=0 \
    SLURM_STEP_NODELIST=localhost rankrun train.py
rank 'rankrun.init().barrier()' --nnodes 2 --node-rank 0 --master-addr localhost

wait
cat stall.log
