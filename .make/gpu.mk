# GPU kernels, the kit that tests them on a machine with no Go, and the shortest-paths benchmark.

.PHONY: generate gpu-kit bench-apsp

CLANG ?= clang-14
KERNELS := collective/gpu/reduce examples/apsp/kernels
# Where the PTX is written. The test for stale PTX points it elsewhere.
PTX_ROOT ?= .

# PTX 6.3 for sm_70 loads on Volta and everything since, and needs no file of NVIDIA's to build.
# Without contraction a kernel rounds as Go does.
PTX_FLAGS := -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-gpu-arch=sm_70 \
	-Xclang -target-feature -Xclang +ptx63 -O2 -ffp-contract=off -fno-ident -Wall -Werror -Wno-unknown-cuda-version \
	-include __clang_cuda_builtin_vars.h '-D__global__=__attribute__((global))' '-D__device__=__attribute__((device))'

generate:: ptx

.PHONY: ptx
ptx:
	for kernel in $(KERNELS); do \
		mkdir -p $(PTX_ROOT)/$$(dirname $$kernel) && $(CLANG) $(PTX_FLAGS) -S -o $(PTX_ROOT)/$$kernel.ptx $$kernel.cu || exit; \
	done
