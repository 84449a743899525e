"""Ranks that run torch's kernels on the job's model. The arguments are the function to run and a device."""

import contextlib
import json
import os
import sys
import types

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rankrun

DEVICE = torch.device(sys.argv[2])


def meet():
    """Waits until every rank's kernels have finished."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    job.barrier()


def gpt2():
    """The model in the folder that the third argument names: as the job has it, or with --own-copy from the files."""
    from accelerate import init_empty_weights
    from transformers import AutoConfig, AutoModelForCausalLM

    if OWN_COPY:
        return AutoModelForCausalLM.from_pretrained(sys.argv[3]).to(DEVICE)
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(sys.argv[3]))
    model.tie_weights()
    return job.model().load_into(model)


def train(model, backend):
    dist.init_process_group(backend)
    ddp = DistributedDataParallel(rankrun.prepare_ddp(model)).train()
    optimizer = torch.optim.AdamW([weight for weight in ddp.parameters() if weight.requires_grad], lr=1e-2)
    torch.manual_seed(dist.get_rank())
    batch, losses = torch.randint(64, (4, 16)).to(DEVICE), []
    for _ in range(4):
        loss = ddp(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    dist.destroy_process_group()
    return losses


def matmul():
    views = job.model().torch()
    return {"device": str(views["left"].device), "product": (views["left"] @ views["right"]).sum().item()}


def write():
    left = job.model()["left"].torch()
    if job.rank == 0:
        left.fill_(7)
    meet()
    return left[0, 0].item()


def step(backend):
    """Each weight is 1, and its gradient is the rank's number plus 1."""
    dist.init_process_group(backend)
    layer = torch.nn.Linear(1024, 1024, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(job.model()["left"].torch())
    ddp = DistributedDataParallel(layer)
    ddp(torch.full((1024,), job.rank + 1.0, device=DEVICE)).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    (value,) = layer.weight.unique().tolist()
    del ddp
    dist.destroy_process_group()
    return value


def step_gloo():
    return step("gloo")


def step_nccl():
    return step("nccl" if DEVICE.type == "cuda" else "gloo")


def build_once():
    def build():
        layer = torch.nn.Linear(4, 1, bias=False)
        torch.nn.init.ones_(layer.weight)
        return layer

    layer = rankrun.load_once(build, policy=sys.argv[3])
    if job.rank == 0 and layer.weight.requires_grad:
        torch.nn.init.constant_(layer.weight, 7)
    meet()
    return [str(layer.weight.device), layer(torch.ones(4, device=DEVICE)).item()]


def keep():
    if kept := job.restore():
        return [kept.step, kept.common["weight"].tolist(), kept.own["rank"].item()]
    job.keep(
        5, common={"weight": torch.arange(3, device=DEVICE) * 3}, own={"rank": torch.tensor(job.rank, device=DEVICE)}
    )
    job.barrier()
    sys.exit(1)


def ddp_gloo():
    return train(gpt2(), "gloo")


def ddp_nccl():
    return train(gpt2(), "nccl" if DEVICE.type == "cuda" else "gloo")


def lora():
    from peft import LoraConfig, get_peft_model

    base = gpt2()
    torch.manual_seed(0)
    return train(get_peft_model(base, LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)), "gloo")


def once():
    """The same line under either launcher. A generator on the GPU moves on in every rank, and NumPy stays at home."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    def build():
        return AutoModelForCausalLM.from_pretrained(sys.argv[3]), torch.rand(1, device=DEVICE), torch.ones(1).numpy()

    torch.manual_seed(0)
    base, drawn, array = rankrun.load_once(build, policy="readonly")
    assert OWN_COPY or base.device == DEVICE
    model = get_peft_model(base.to(DEVICE), LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    return [drawn.item(), torch.rand(1, device=DEVICE).item(), array.item(), *train(model, "gloo")]


def trainer():
    from transformers import PrinterCallback, Trainer, TrainingArguments

    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": DEVICE.type == "cpu"}
    arguments = TrainingArguments("trainer", max_steps=4, per_device_train_batch_size=4, learning_rate=1e-2, **quiet)
    torch.manual_seed(0)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (16, 16))]
    runner = Trainer(gpt2(), arguments, train_dataset=rows)
    runner.remove_callback(PrinterCallback)
    return runner.train().training_loss


def lightning_fit():
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            loss = self.model(input_ids=batch, labels=batch).loss
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-2)

    module, losses = Module(), []
    module.model = gpt2().train()
    lightning.seed_everything(0)
    data = torch.utils.data.DataLoader(torch.randint(64, (16, 16)), batch_size=4, num_workers=2)
    lightning.Trainer(accelerator=DEVICE.type, devices=1, strategy="ddp", max_epochs=1, barebones=True).fit(
        module, data
    )
    return losses


def send():
    """Rank 0 sends what a kernel has just made, and exits before rank 1 looks."""
    if job.rank == 0:
        values = torch.arange(1 << 20, device=DEVICE).mul(3)
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        job.send({"values": values}, to=1)
        return None
    try:
        job.barrier()
    except rankrun.PeerGoneError:
        values = job.recv(0)["values"].torch()
        return [str(values.device), values.sum().item()]


def save():
    model = job.model()
    model["left"].torch().add_(1)
    meet()
    model.save("saved.safetensors")
    return rankrun.load("saved.safetensors")["left"].torch().unique().tolist()


def pretend_to_have_streams():
    """On the CPU, work is done at once, and a graph replays nothing."""
    stream = types.SimpleNamespace(query=lambda: True)
    torch.cuda.Stream, torch.cuda.CUDAGraph = lambda: stream, lambda: types.SimpleNamespace(replay=lambda: None)
    torch.cuda.stream = torch.cuda.graph = contextlib.nullcontext
    torch.cuda.synchronize = torch.cuda._sleep = lambda *_: None


def release_early():
    left, stream = job.model()["left"].torch(), torch.cuda.Stream()
    job.release_model()
    with torch.cuda.stream(stream):
        left.sum()  # loading a kernel and allocating would wait for the stream themselves
        torch.cuda._sleep(10**9)
        total = left.sum()
    del left
    return [stream.query(), total.item()]


def graph():
    """Replays a captured product after its input has changed."""
    model, captured = job.model(), torch.cuda.CUDAGraph()
    views = model.torch()
    scale = torch.full((), 2.0 if DEVICE.type == "cpu" else 1.0, device=DEVICE)
    with torch.cuda.stream(torch.cuda.Stream()):
        views["left"] @ views["right"]
    other = rankrun.load(sys.argv[3], model["left"].policy, DEVICE)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        del other
        total = (views["left"] @ views["right"]).sum() * scale
    scale.fill_(2)
    captured.replay()
    return total.item()


if DEVICE.type == "cpu" and sys.argv[1] in ("graph", "release_early"):
    pretend_to_have_streams()
OWN_COPY = "--own-copy" in sys.argv
if not OWN_COPY:
    job = rankrun.init()
report = {"rank": int(os.environ["RANK"]), "result": globals()[sys.argv[1]]()}
sys.stdout.write(json.dumps(report) + "\n")  # in one write, since torchrun's ranks share a pipe
