// Each group scans one tile, and each of its 8 warps a share of that. A warp loads its share row by row, so that its lanes
// read side by side. Each lane then scans a run of neighbours in local memory, and the results leave row by row again.
// A run's length is odd, which keeps the lanes in different banks.
local $T all_items[8][$ROWS * 32];
local $KEPT all_kept[8][$HAS_ENDS ? $ROWS * 32 : 1];
local ushort all_ends[8][$HAS_ENDS ? $ROWS * 32 : 1];
const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
local $T* items = all_items[warp];
local $KEPT* kept = all_kept[warp];
// At first, whether each item ends a segment. Later, the positions of those that do.
local ushort* ends = all_ends[warp];

// A stretch of items is summed up by the number of segments that end in it, and the total since the last of those.
// Stretches are only assigned whole: if `$T` is a struct, NVIDIA's compiler loses `a.ends` at `a.total = b.total`.
typedef struct { $T total; ulong ends; } Stretch;
typedef union { Stretch stretch; uint words[sizeof(Stretch) / 4]; } Words;
const uint WORDS = sizeof(Stretch) / 4;
const Stretch nothing = {$IDENTITY, 0};
// The stretches before the tile, one for each level of the tree from the top down, and then those of its warps.
local Stretch stretches[16];

// Tiles are taken in order, so a group only ever waits for groups that are already running.
local uint taken;
if (get_local_id(0) == 0) taken = shape.count > 1 ? atomic_inc((global uint*)$SLOTS) : 0;
barrier(CLK_LOCAL_MEM_FENCE);
const ulong $TILE = taken, start = ($TILE * 8 + warp) * ($ROWS * 32), $FIRST = start + lane;
const uint left = min(sub_sat((ulong)$LEN, start), 64ul * 32), own_rows = (left + 31 - lane) / 32;

// A group spends much of its life waiting, with no load in flight. So it brings a tile that will be taken about
// 2 µs later into the L2 cache.
const ulong ahead = ($TILE + 128) * ($ROWS * 256);
if (ahead + $ROWS * 256 <= $LEN) {
    @prefetch ahead $ROWS*256
}

// Loads overlap only if their indices are checked beforehand. That fails where they are clamped, so not for the last row.
uint quick_rows = min(sub_sat(own_rows, 1u), $ROWSu);
@if_in_range quick_rows
    #pragma unroll
    for (uint r = 0; r < $ROWS; r++) {
        $T item = nothing.total;
        $KEPT number = 0;
        bool is_end = false;
        @load min(r,quick_rows-1) item is_end number
        items[r * 32 + lane] = item;
        if ($HAS_ENDS) kept[r * 32 + lane] = number, ends[r * 32 + lane] = is_end;
    }
@otherwise
    quick_rows = 0;
}
#pragma unroll 1
for (uint r = quick_rows; r < $ROWS; r++) {
    $T item = nothing.total;
    $KEPT number = 0;
    bool is_end = false;
    if (r < own_rows) {
        @load r item is_end number
    }
    items[r * 32 + lane] = item;
    if ($HAS_ENDS) kept[r * 32 + lane] = number, ends[r * 32 + lane] = is_end | r * 32 + lane + 1 == left;
}
sync_warp();

// Each lane scans its run as if nothing came before it, and the warp then scans the runs' stretches.
const uint run = lane * $ROWS;
uint marks = 0;
$T total = nothing.total;
#pragma unroll
for (uint k = 0; k < $ROWS; k++) {
    $T item = items[run + k];
    @combine total item
    items[run + k] = total = item;
    if ($HAS_ENDS && ends[run + k]) total = nothing.total, marks |= 1u << k;
}
uint ended = popcount(marks);
#pragma unroll
for (uint gap = 1; gap < 32; gap *= 2) {
    const $T other = $SHUFFLE(total, lane - gap);
    const uint other_ended = $HAS_ENDS ? shuffle_uint(ended, lane - gap) : 0;
    if (lane >= gap && ended == 0) {
        @combine other total
    }
    if (lane >= gap) ended += other_ended;
}
if (lane == 31) stretches[8 + warp] = (Stretch){total, ended};
barrier(CLK_LOCAL_MEM_FENCE);

// Groups tell each other their stretches through a tree. Level 0 has a node for each tile, and each further level one for
// every 32 nodes below it. What comes before a tile is then at most 31 nodes of each level, in an order that timing does
// not change. Warp `n` looks after level `n`: it posts the node that ends with this tile, if one does, and then reads the
// earlier siblings. Siblings share a block of `slots`, in which each word has 32 bits of a node and a bit that it is there.
const ulong node = $TILE >> 5 * warp;
const bool ends_node = shape.count > 1 && ($TILE + 1) % (1ul << 5 * warp) == 0;
#pragma unroll 1
for (uint is_reading = !ends_node; is_reading < 1 + (node > 0); is_reading++) {
    global ulong* level = $SLOTS + 32;
    global ulong* level_below = level;
    for (uint n = 1; n <= warp; n++) level_below = level, level += ((shape.count >> 5 * n) + 1) * 32 * WORDS;
    global ulong* siblings = level + node / 32 * 32 * WORDS;
    Words found = {nothing};
    if (warp == 0 && !is_reading) {
        if (lane < 8) found.stretch = stretches[8 + lane];
    } else {
        global const ulong* block = is_reading ? siblings : level_below + node * 32 * WORDS;
        bool is_missing = !is_reading || lane < node % 32;
        while (ballot(is_missing)) {
            if (is_missing) {
                is_missing = false;
                #pragma unroll
                for (uint w = 0; w < WORDS; w++) {
                    const ulong word = peek(block + w * 32 + lane);
                    found.words[w] = word;
                    is_missing |= word >> 32 == 0;
                }
            }
        }
    }
    #pragma unroll
    for (uint gap = 1; gap < 32; gap *= 2) {
        Stretch later = {$SHUFFLE(found.stretch.total, lane + gap), 0};
        if ($HAS_ENDS) later.ends = shuffle_ulong(found.stretch.ends, lane + gap);
        if (lane % (2 * gap) == 0 && later.ends == 0) {
            @combine found.stretch.total later.total
        }
        later.ends += found.stretch.ends;
        found.stretch = later;
    }
    if (lane == 0 && is_reading) stretches[7 - warp] = found.stretch;
    if (lane == 0 && !is_reading) {
        #pragma unroll
        for (uint w = 0; w < WORDS; w++) post(siblings + w * 32 + node % 32, 1ul << 32 | found.words[w]);
    }
}

// There is a result for each item, or with segments for each end.
const uint results = $HAS_ENDS ? shuffle_uint(ended, 31) : min(left, $ROWS * 32u), ends_before_run = ended - popcount(marks);
for (uint rest = marks, n = ends_before_run; rest != 0; rest &= rest - 1) ends[n++] = run + 31 - clz(rest & -rest);
barrier(CLK_LOCAL_MEM_FENCE);

Stretch before = nothing;
const uint levels = (64 - clz($TILE) + 4) / 5;
#pragma unroll 1
for (uint n = 8 - levels; n < 8 + warp && results > 0; n++) {
    Stretch later = stretches[n];
    if (later.ends == 0) {
        @combine before.total later.total
    }
    later.ends += before.ends;
    before = later;
}
$T carry = $SHUFFLE(total, lane - 1);
if (lane == 0) carry = nothing.total;
if (ends_before_run == 0) {
    @combine before.total carry
}
// Of a run's segments, only the first began before it.
#pragma unroll
for (uint k = 0; k < ($HAS_ENDS ? marks != 0 : $ROWS); k++) {
    local $T* result = items + run + ($HAS_ENDS ? 31 - clz(marks & -marks) : k);
    @combine carry *result
}
sync_warp();

const ulong first_result = $HAS_ENDS ? before.ends : start;
#pragma unroll 4
for (uint n = lane; n < results; n += 32) {
    const uint position = $HAS_ENDS ? ends[n] : n;
    const bool is_last = position + 1 == left;
    @store first_result+n is_last items[position] kept[$HAS_ENDS?position:0]
}
