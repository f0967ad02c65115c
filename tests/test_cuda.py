"""The CUDA path without a GPU: in Numba's simulator, as PTX, and on stand-in libraries. With a GPU, for real."""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.export.builder import Builder
from groundvec.export.families import CTRL_CONFIGS
from groundvec.export.weights import Weights
from groundvec.toolkit.runtime import choosing
from groundvec.toolkit.runtime.hardware import Hardware
from groundvec.toolkit.runtime.sessions import cuda_session

from support import SHARED, STACKS, make_model, make_stack, make_volta, needs_shared

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
SIMULATOR = {"NUMBA_ENABLE_CUDASIM": "1"}


WITH_GPU = {"CUDA_VISIBLE_DEVICES": os.environ["GROUNDVEC_TEST_GPUS"]}


def run_check(script, *arguments, **environment):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def check(*arguments, **environment):
    return run_check("cuda_checks.py", *arguments, **environment).stdout


@pytest.fixture(scope="module")
def on_driver(tmp_path_factory):
    """Runs a check on the stand-in driver, to which this adds pinned memory and a count of the uploads from it."""
    tools = shutil.copytree(
        SHARED / "tools", tmp_path_factory.mktemp("driver") / "tools", copy_function=shutil.copyfile
    )
    source, folder = tools / "stand-in-driver/driver.c", tools.with_name("libraries")
    pinning = """
long h2d_pinned; static char *blocks[4096][2]; static int count;
int cuMemHostAlloc(void**p,size_t n){pinned+=n; *p=blocks[count][0]=malloc(n); blocks[count++][1]=*p+n; return 0;}
int cuMemcpyHtoDAsync(void*d,char*s,size_t n){
 for(int i=0;i<count;i++) h2d_pinned+=s>=blocks[i][0]&&s<blocks[i][1];
 return upload(d,s,n);}
"""
    source.write_text(source.read_text().replace("cuMemcpyHtoDAsync", "upload") + pinning)
    subprocess.run([sys.executable, source.with_name("build"), folder], check=True)
    libraries = {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": f"{folder}/libcuda.so.1 {folder}/libcudart.so.13"}
    return partial(run_check, "driver_checks.py", **libraries, CUDA_VISIBLE_DEVICES="0")


@pytest.fixture(scope="module")
def on_gpu():
    code = "from groundvec.toolkit.runtime.choosing import gpu_count; print(gpu_count())"
    if not int(subprocess.check_output([sys.executable, "-c", code], env=os.environ | WITH_GPU)):
        pytest.skip("needs a GPU")
    return partial(run_check, "gpu_checks.py", **WITH_GPU)


def test_the_device_in_the_simulator_equals_the_cpu(bert, uniter, regions):
    check("simulated", bert, uniter, regions, **SIMULATOR)


def test_region_pooling_in_the_simulator_equals_the_cpu():
    check("region_kernel", **SIMULATOR)


def test_the_kernels_compile_for_capability_9():
    check("ptx")


@needs_shared
def test_placement_attention_and_the_hot_loop_on_stand_ins(tmp_path, captions, regions, detector):
    tool = runpy.run_path(str(SHARED / "tools/cuda-stand-ins"))
    say = 'printf("CALL {}\\n"); fflush(0); return 0;'
    tool["BODIES"] |= {
        name: "(){" + say.format("wait") + "}"
        for name in ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")
    }
    tool["BODIES"]["cudaMemcpy cudaMemcpyAsync"] = (
        "(void*a,void*b,size_t n,int kind){memmove(a,b,n); if(kind==3) return 0; " + say.format("transfer") + "}"
    )
    tool["main"].__globals__["HEADER"] += "#include <stdio.h>\n"
    tool["main"](tmp_path / "libraries")
    sizes = {"hidden_size": 128, "num_attention_heads": 2}  # heads of 64, as in the real models
    folders = [make_model(tmp_path / "bert", "bert", **sizes, num_hidden_layers=2, intermediate_size=64)]
    for name in CTRL_CONFIGS:
        checkpoint = make_volta(tmp_path / f"{name}-config", name, **sizes, v_hidden_size=128)
        folders.append(groundvec.export_model(name, name, checkpoint=checkpoint, random_weights=True).resolve())
    stacks = [name for name in STACKS if " " not in name]
    for name in stacks:
        heads = {"n_embd": 128} if name == "gpt2" else {"hidden_size": 64 * STACKS[name][2]["num_attention_heads"]}
        folders.append(
            make_stack(
                tmp_path / f"stack-{name}", name, "bfloat16", **heads, **{"head_dim": 64} if name == "qwen3" else {}
            )
        )
    folders.append(make_model(tmp_path / "traced", "distilbert", dim=64, n_heads=1, hidden_dim=64, n_layers=1))
    environment = {"LD_LIBRARY_PATH": str(tmp_path / "libraries"), "ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO": "1"}
    environment["LD_PRELOAD"] = str(tmp_path / "libraries/libcudart.so.13")  # numba-cuda loads the real one otherwise
    output = check(
        "placement", captions, regions, detector, *map(groundvec.export_model, folders), **SIMULATOR, **environment
    )
    runs = [run for run in output.split("MODEL ")[1:] if not run.startswith("traced")]
    assert len(runs) == 2 * (5 + len(stacks))
    for run in runs:
        assert set(re.findall(r"SdpaKernel=(\w+)", run)) == {
            "FLASH_ATTENTION"
            if "fp16" in run.splitlines()[0] and not run.startswith("stack")
            else "EFFICIENT_ATTENTION"
        }, run.splitlines()[0]
        hot_loop = run[run.index("LAUNCH") : run.rindex("LAUNCH")]
        assert hot_loop.count("LAUNCH pool_pieces") > 1 and "CALL" not in hot_loop, run.splitlines()[0]


@needs_shared
@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({}, "came out wrong.*Launches: [1-9]"),
        ({"FAKE_CC": "70"}, r"no code for its compute capability, 7\.0"),
        ({"FAKE_CC": "100"}, r"no code for its compute capability, 10\.0"),
        ({"FAKE_DRIVER": "12040"}, "driver is for CUDA 12"),
        ({"FAKE_MB": "0"}, "too little of the GPU's memory is free"),
    ],
)
def test_a_gpu_that_cannot_compute_is_refused_with_its_cause(on_driver, machine, cause):
    message = on_driver("refusal", **machine).stdout
    assert re.search(cause, message) and (not machine or "pip install" not in message)


@needs_shared
def test_photos_of_many_sizes_share_their_convolutions_plans(on_driver, detector):
    on_driver("detector_plans", detector)


@needs_shared
def test_uploads_are_pinned_and_pinned_memory_stops_growing(on_driver, uniter, captions, regions):
    on_driver("uploads", uniter, captions, regions)


@needs_shared
def test_running_out_of_memory_frees_it_and_goes_on(on_driver, bert):
    done = on_driver("memory", bert, FAKE_MB="48")
    assert "going on with batches of" in done.stderr and "totals need 0.2 GB" in done.stdout


def test_an_unusable_gpu_is_never_silent(monkeypatch, caplog):
    g = Builder(Weights(Path(), {}))
    with pytest.raises(Exception, match=r"CUDA|CPU EP"):
        cuda_session(g.graph({"y": g.op("Relu", g.input("x", "float32", [1]))}, shapes_on_cpu=True), 64)
    monkeypatch.setattr(choosing, "gpu_count", lambda: 1)
    assert choosing.open_device(Hardware("auto")).name == "cpu"
    assert "because the GPU cannot be used" in caplog.text
    with pytest.raises(GroundvecError, match=r"GPU cannot be used.*`gpu` extra"):
        choosing.open_device(Hardware("cuda"))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_real_gpu_gives_every_familys_vectors(on_gpu, tmp_path, bert, lxmert, captions, regions):
    volta = [
        groundvec.export_model(name, checkpoint=make_volta(tmp_path / name, name), random_weights=True)
        for name in CTRL_CONFIGS
    ]
    traced = make_model(tmp_path / "traced", "distilbert", dim=64, n_heads=1, hidden_dim=64, n_layers=2)
    stacks = [groundvec.export_model(make_stack(tmp_path / name, name)) for name in STACKS]
    on_gpu("families", captions, regions, bert, lxmert, *volta, *stacks, groundvec.export_model(traced))


@pytest.mark.parametrize("name", ["embedding_in_threads", "resuming"])
def test_a_real_gpu_in_other_uses(on_gpu, name, bert):
    on_gpu(name, bert)


def test_a_real_gpu_detects_the_cpus_regions(on_gpu, detector):
    on_gpu("detection", detector)
