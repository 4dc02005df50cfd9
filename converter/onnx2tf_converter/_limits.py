"""Limits that keep a small file from exhausting memory or time. docs/converter.md lists them for users."""

# TFLite counts elements and sizes in int32.
MAX_ELEMENTS = 2**31 - 1
# Exporters write "to the end" as a number at least this large, so a symbolic size is taken to be below it.
MAX_SYMBOLIC_SIZE = 10**9
MAX_RANK = 32
# Older runtimes cannot transpose a tensor of higher rank, so its layout is left alone.
MAX_LAYOUT_RANK = 6
# Subgraphs and function calls inside one another.
MAX_NESTING = 32
# Nodes after functions are inlined, and after they are lowered.
MAX_NODES = 500_000
# Copies of the rest of a graph for an If whose branches differ in rank, and loops that fall back on unrolling.
MAX_RETRACES = 256
# Iterations of a loop that is written out because its body needs their numbers as constants.
MAX_UNROLLED = 1024
# A constant that outgrows its operands by more than this is computed at run time, which keeps files small.
MAX_FOLD_GROWTH = 32 * 2**10
# All folded constants together, on top of FOLD_BYTES_PER_WEIGHT_BYTE times the weights read so far.
MAX_FOLDED_BYTES = 512 * 2**20
FOLD_BYTES_PER_WEIGHT_BYTE = 8
