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
// How many batches a warp watches.
#ifndef WINDOW
#define WINDOW 8
#endif
#define MISSING 0
#define PARTIAL 1  // the sum of a tile or a batch
#define COMPLETE 2 // the sum of a batch and all before it

// A slot has a word for each 32 bits of its value, with the state in the upper half.
#define WORDS (BYTES == 8 ? 2 : 1)
typedef union { T value; uint halves[2]; } Halves;

INLINE void post(global ulong* slot, uint state, T value) {
    Halves parts = { .halves = { 0, 0 } };
    parts.value = value;
    UNROLL for (uint i = 0; i < WORDS; i++) post_8(slot + i, upsample(state, parts.halves[i]));
}

INLINE uint peek(global const ulong* slot, T* value) {
    ulong low = peek_8(slot), high = WORDS == 2 ? peek_8(slot + 1) : low;
    Halves parts = { .halves = { (uint)low, (uint)high } };
    *value = parts.value;
    return low >> 32 == high >> 32 ? low >> 32 : MISSING;
}

// A group spends most of its life waiting, with no load in flight. So each keeps the memory busy by bringing a later
// group's tile into the L2 cache.
INLINE void prefetch_tile(global const T* tile) {
    UNROLL for (uint i = 0; i < TILE * BYTES / 64 / GROUP; i++) {
        __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(tile + (i * GROUP + ITEM) * (64 / BYTES)));
    }
}

// The sum of all tiles before this one, found by one warp. It waits only for tiles that running groups have taken.
//
// Tiles form batches of 32, whose last tile speaks for the batch. Sums within a batch follow a fixed tree, and those
// of batches are added from left to right, so floats come out the same whichever batch is the latest complete one.
INLINE T look_back(global ulong* slots, uint tile, T total) {
    uint batch = tile / 32, place = tile % 32;
    global ulong* batch_slot = slots + batch * WORDS;
    global ulong* tile_slots = slots + ((get_num_groups(0) + 31) / 32 + batch * 32) * WORDS;
    if (LANE == 0) post(tile_slots + place * WORDS, PARTIAL, total);

    T of_tile = LANE == place ? total : (T)0, of_batch = 0;
    uint tile_state = LANE < place ? MISSING : PARTIAL, batch_state = LANE == batch ? COMPLETE : MISSING;
    bool watches = LANE < min(batch, (uint)WINDOW);
    do {
        if (tile_state == MISSING) tile_state = peek(tile_slots + LANE * WORDS, &of_tile);
        if (watches && batch_state != COMPLETE) batch_state = peek(batch_slot - (LANE + 1) * WORDS, &of_batch);
    } while (ballot(tile_state == MISSING));
    T batch_total, within = of_lane(scan_team(of_tile, &batch_total), place);
    if (place == 31 && LANE == 0) post(batch_slot, PARTIAL, batch_total);

    uint nearer;
    for (;;) {
        uint complete = ballot(batch_state == COMPLETE);
        nearer = ~complete & (complete - 1);
        if (complete && !(ballot(batch_state == MISSING) & nearer)) break;
        if (watches && batch_state != COMPLETE) batch_state = peek(batch_slot - (LANE + 1) * WORDS, &of_batch);
    }
    T before = 0;
    for (int lane = popcount(nearer); lane >= 0; lane--) before += of_lane(of_batch, lane);
    if (place == 31 && LANE == 0) post(batch_slot, COMPLETE, before + batch_total);
    return before + within;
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
    local T carry;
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
    T carry = state ? state[get_group_id(0)] : (T)0;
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
        if (ITEM < 32) {
            T before = state ? look_back(state + SLOTS_START, tile, total) : (T)0;
            if (ITEM == 0) carry = before;
        }
        SYNC_GROUP();
        base += carry;
#else
        SYNC_GROUP();
        base += carry;
        carry += total;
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
