#!/usr/bin/env python3
"""ptx2c.py FILE.ptx...: prints C that does what the PTX says, one statement for each instruction, for the stand-in driver.
It knows only the instructions that gorun's kernels use, and stops at any other."""
import re
import sys
from pathlib import Path

C = {'u16': 'uint16_t', 'b16': 'uint16_t', 'f16': '_Float16', 'u32': 'uint32_t', 'b32': 'uint32_t', 's32': 'int32_t', 'u64': 'uint64_t',
     'b64': 'uint64_t', 's64': 'int64_t', 'f32': 'float', 'f64': 'double', 'pred': '_Bool'}
SPECIAL = {'%tid.x': 'threadIdx.x', '%ntid.x': 'blockDim.x', '%ctaid.x': 'blockIdx.x', '%nctaid.x': 'gridDim.x'}
BINARY = {'add': '+', 'sub': '-', 'mul': '*', 'div': '/', 'rem': '%', 'xor': '^', 'and': '&', 'or': '|', 'shl': '<<', 'shr': '>>'}
COMPARE = {'eq': '==', 'ne': '!=', 'lt': '<', 'le': '<=', 'gt': '>', 'ge': '>='}

def bits(x):  # every register is a uint64_t
    if x[:2] in ('0f', '0d'): return '0x' + x[2:] + 'ull'
    return SPECIAL.get(x) or (x[1:] if x[0] == '%' else f'(uint64_t){x}ull')
def get(x, t): return f'get_{t}({bits(x)})'
def put(d, t, value): return f'{d[1:]} = put_{t}({value});'
def address(x): return ' + '.join(map(bits, x.strip('[]').split('+')))

def instruction(line):
    name, _, rest = re.sub(r'\s+', ' ', line).partition(' ')
    op, *mods = name.split('.')
    a, t = [x.strip() for x in re.findall(r'\{[^}]*\}|[^,\s][^,]*', rest)], (mods or [''])[-1]
    if op == 'ret': return 'return;'
    if op == 'bra': return f'goto {a[0]};'
    if name.startswith('ld.param'): return put(a[0], t, f'get_{t}({a[1].strip("[]")})')
    if op in ('ld', 'st') and mods[0] == 'global':
        regs, at = (a[0], a[1]) if op == 'ld' else (a[1], a[0])
        regs = [r.strip() for r in regs.strip('{}').split(',')]
        code = f'{{ {C[t]} *at = (void *)({address(at)}); if ((uintptr_t)at % (sizeof *at * {len(regs)})) __builtin_trap(); '
        return code + ' '.join(put(r, t, f'at[{i}]') if op == 'ld' else f'at[{i}] = {get(r, t)};' for i, r in enumerate(regs)) + ' }'
    if op in ('mov', 'cvta'): return put(a[0], t, get(a[1], t))
    if op == 'cvt': return put(a[0], mods[-2], get(a[1], t))
    if op == 'selp': return put(a[0], t, f'{bits(a[3])} ? {get(a[1], t)} : {get(a[2], t)}')
    if op == 'not': return put(a[0], t, ('!' if t == 'pred' else '~') + get(a[1], t))
    if op == 'neg': return put(a[0], t, '-' + get(a[1], t))
    if name in ('abs.f32', 'abs.f64', 'sqrt.rn.f64'): return put(a[0], t, f'{"fabs" if op == "abs" else op}({get(a[1], t)})')
    x, y = get(a[1], t), get(a[2], t)
    if op == 'setp' and mods[0] == 'nan': return put(a[0], 'pred', f'isunordered({x}, {y})')
    if op == 'setp' and (mods[0] != 'ne' or t[0] != 'f'): return put(a[0], 'pred', f'{x} {COMPARE[mods[0]]} {y}')
    if name == 'mul.wide.u32': return put(a[0], 'u64', f'(uint64_t){x} * {y}')
    if name == 'bfe.u32': return put(a[0], t, f'{x} >> {y} & ((1u << {a[3]}) - 1)')
    if op in ('min', 'max') and t[0] != 'f': return put(a[0], t, f'{x} {"<" if op == "min" else ">"} {y} ? {x} : {y}')
    if op in BINARY and set(mods[:-1]) <= {'rn', 'lo'}: return put(a[0], t, f'{x} {BINARY[op]} {y}')
    sys.exit('unknown instruction: ' + line)

print('#include <math.h>\n#include <stdint.h>\n#include <string.h>\n#include "threads.h"')
for t, c in C.items():
    print(f'static inline {c} get_{t}(uint64_t b) {{ {c} v; memcpy(&v, &b, sizeof v); return v; }}' if t != 'pred' else
          'static inline _Bool get_pred(uint64_t b) { return b != 0; }')
    print(f'static inline uint64_t put_{t}({c} v) {{ uint64_t b = 0; memcpy(&b, &v, sizeof v); return b; }}')
for path in sys.argv[1:]:
    text = re.sub(r'//.*', '', Path(path).read_text())
    for name, parameters, body in re.findall(r'\.entry (\w+)\(([^)]*)\)\s*\{(.*?)\n\}', text, re.DOTALL):
        # The stand-in passes a float's bits in a register for doubles.
        parameters = re.findall(r'\.param \.(\w)\d+ (\w+)', parameters)
        declared = ', '.join(f'double {p}_bits' if kind == 'f' else f'uint64_t {p}' for kind, p in parameters)
        print(f'__attribute__((visibility("default"))) void {name}({declared}) {{')
        for kind, p in parameters:
            if kind == 'f': print(f'uint64_t {p} = put_f64({p}_bits);')
        for line in filter(None, (l.strip().rstrip(';') for l in body.splitlines())):
            if m := re.fullmatch(r'\.reg \.\w+\s+%(\w+)<(\d+)>', line): print('uint64_t', ', '.join(f'{m[1]}{i}' for i in range(int(m[2]))), ';')
            elif line.startswith('.pragma'): pass
            elif line.endswith(':'): print(line, ';')
            elif m := re.fullmatch(r'@(!?)%(\w+) (.*)', line): print(f'if ({m[1]}{m[2]}) {instruction(m[3])}')
            else: print(instruction(line))
        print('}')
