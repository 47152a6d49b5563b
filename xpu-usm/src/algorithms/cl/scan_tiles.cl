// Scans tiles that a group holds in registers. Without a source the scan is in place.
//
// With SINGLE_PASS a group takes the next tile and learns its carry from the groups before it, through `state`, which
// starts as zeros, and `span` is how far the first tile starts before the views. Otherwise a group scans `span`
// elements, starting from its element of `state`. Either way, a lone group has no `state`.

#define WIDTH (16 / BYTES)
#define TILE (GROUP * ROWS * WIDTH)
typedef union { uint4 raw; T at[WIDTH]; } Vector;

#if SINGLE_PASS
#define State ulong

// A slot has a word for each 32 bits of its value. The upper half of the word tells that it has been written.
#define WORDS (BYTES == 8 ? 2 : 1)
typedef union { T value; uint halves[2]; } Halves;

INLINE void post(global ulong* slot, T value) {
    Halves parts = { .halves = { 0, 0 } };
    parts.value = value;
    UNROLL for (uint i = 0; i < WORDS; i++) post_8(slot + i, upsample(1u, parts.halves[i]));
}

// Waits for `count` slots, which are at most 32, and gives their sum.
INLINE T sum_of_slots(global const ulong* slots, uint count) {
    ulong low = 0, high = 0;
    for (bool is_missing = LANE < count; ballot(is_missing);) {
        if (is_missing) {
            low = peek_8(slots + LANE * WORDS);
            high = WORDS == 2 ? peek_8(slots + LANE * WORDS + 1) : low;
            is_missing = (low & high) >> 32 == 0;
        }
    }
    Halves parts = { .halves = { (uint)low, (uint)high } };
    T sum;
    scan_team(parts.value, &sum);
    return sum;
}

// A group spends most of its life waiting, with no load in flight. So each keeps the memory busy by bringing a later
// group's tile into the L2 cache.
INLINE void prefetch_tile(global const T* tile) {
    UNROLL for (uint i = 0; i < TILE * BYTES / 64 / GROUP; i++) {
        __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(tile + (i * GROUP + ITEM) * (64 / BYTES)));
    }
}

// The slots form a tree. Level 0 has the sum of each tile, and each further level one for every 32 slots below it. What
// comes before a tile is then at most 31 slots of each level. So floats are added in a fixed order, and few at a time.
//
// Warp `n` looks after level `n`. It posts the slot that ends with this tile, if one does, and gives the sum of that
// slot's earlier siblings. It waits only for tiles that running groups have taken.
INLINE T look_back(global ulong* level, ulong tile, T total) {
    uint warp = ITEM / 32, node = tile >> 5 * warp;
    global ulong* level_below = level;
    for (uint n = 0; n < warp; n++) level_below = level, level += (get_num_groups(0) >> 5 * n) * WORDS;
    if ((tile + 1) % (1ul << 5 * warp) == 0) {
        if (warp > 0) total = sum_of_slots(level_below + (ulong)node * 32 * WORDS, 32);
        if (LANE == 0) post(level + (ulong)node * WORDS, total);
    }
    return node % 32 ? sum_of_slots(level + (ulong)(node - node % 32) * WORDS, node % 32) : (T)0;
}
#else
#define State T
#endif

KERNEL void scan(global const T* source, ulong source_skip, global T* target, ulong target_skip, ulong len, ulong span,
                 uint exclusive, global State* state) {
    local T room[SCAN_ROOM];
    target += target_skip;
    source = source ? source + source_skip : target;
#if SINGLE_PASS
    local uint tile;
    local T of_levels[TEAMS];
    if (ITEM == 0) tile = state ? atomic_inc((global uint*)state) : 0;
    SYNC_GROUP();
    // The first tile may start before the views, so that the others start on cache lines of the target.
    uint lead = tile ? 0 : span;
    source -= span, target -= span, len += span;
    ulong first = (ulong)tile * TILE;
    if (first + (UNITS + 1) * TILE <= len) prefetch_tile(source + first + UNITS * TILE);
    {
#else
    const uint lead = 0;
    T carry = state ? state[get_group_id(0)] : (T)0, lost = 0;
    for (ulong first = FIRST; first < END; first += TILE) {
#endif
        // A team has ROWS rows that follow each other, and a lane has one vector of each.
        uint count = min(len - first, (ulong)TILE), own = (ITEM / LANES * ROWS * LANES + LANE) * WIDTH;
        global const T* from = source + first + own;
        Vector rows[ROWS];
        if (count - lead == TILE && IS_ALIGNED(source)) {
            UNROLL for (uint r = 0; r < ROWS; r++) rows[r].raw = ((global const uint4*)from)[r * LANES];
        } else {
            UNROLL for (uint r = 0; r < ROWS; r++) {
                UNROLL for (uint k = 0; k < WIDTH; k++) {
                    uint i = r * LANES * WIDTH + k;
                    rows[r].at[k] = own + i - lead < count - lead ? from[i] : (T)0;
                }
            }
        }

        T team_total = 0;
        UNROLL for (uint r = 0; r < ROWS; r++) {
            T sum = rows[r].at[0], row_total;
            UNROLL for (uint k = 1; k < WIDTH; k++) sum += rows[r].at[k];
            T before = team_total + scan_team(sum, &row_total);
            team_total += row_total;
            UNROLL for (uint k = 0; k < WIDTH; k++) {
                T after = before + rows[r].at[k];
                rows[r].at[k] = exclusive ? before : after;
                before = after;
            }
        }
        T total, base = scan_teams(team_total, &total, room);
#if SINGLE_PASS
        T of_level = state ? look_back(state + SLOTS_START, tile, total) : (T)0, carry = 0;
        if (LANE == 0) of_levels[ITEM / 32] = of_level;
        SYNC_GROUP();
        UNROLL for (uint level = 0; level < TEAMS; level++) carry += of_levels[level];
        base += carry;
#else
        SYNC_GROUP();
        base += carry;
        carry = add_compensated(carry, total, &lost);
#endif

        global T* to = target + first + own;
        UNROLL for (uint r = 0; r < ROWS; r++) {
            UNROLL for (uint k = 0; k < WIDTH; k++) rows[r].at[k] += base;
        }
        if (count - lead == TILE && IS_ALIGNED(target)) {
            UNROLL for (uint r = 0; r < ROWS; r++) ((global uint4*)to)[r * LANES] = rows[r].raw;
        } else {
            UNROLL for (uint r = 0; r < ROWS; r++) {
                UNROLL for (uint k = 0; k < WIDTH; k++) {
                    uint i = r * LANES * WIDTH + k;
                    if (own + i - lead < count - lead) to[i] = rows[r].at[k];
                }
            }
        }
    }
}
