// One pass of a radix sort, by the byte at `shift`. A group sorts a tile into local memory, and writes each digit's
// keys out together. It follows `rank.cl`.
//
// With SINGLE_PASS, `count` runs once and gives the histograms of all passes. In `place` a group then takes the next
// tile, and learns where its digits start from the groups before it. `table` starts as zeros, and holds the
// histograms, a counter of taken tiles for each pass, and from SLOTS_START on a slot for each digit of each tile.
//
// Otherwise `count` gives the histogram of each group's `span` keys, and the host scans those digit by digit.

#if SINGLE_PASS
#if BYTES == 8
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define ATOMIC_ADD atom_add
#else
#define ATOMIC_ADD atomic_add
#endif
#define PEEK JOIN(peek_, BYTES)
#define POST JOIN(post_, BYTES)

// A slot's top two bits are its state. Each pass goes two states on, so that what the last one left reads as missing.
#define STATE(step) ((T)(shift / 4 + (step)) << (8 * BYTES - 2))
#define MISSING STATE(0)
#define PARTIAL STATE(1)  // the tile's count of the digit
#define COMPLETE STATE(2) // where the next tile's keys with the digit start
#define COUNT_BITS (~(T)0 >> 2)
// The slots that are read at once.
#define WINDOW 4

// Where a tile's keys with one digit start. It waits only for tiles that running groups have taken, and ends at tile 0
// at the latest, which is never partial.
INLINE T look_back(global const T* slots, int tile, uint shift) {
    for (T start = 0;; tile -= WINDOW) {
        T seen[WINDOW];
        UNROLL for (int i = 0; i < WINDOW; i++) seen[i] = PEEK(slots + (ulong)max(tile - 1 - i, 0) * 256);
        UNROLL for (int i = 0; i < WINDOW; i++) {
            while ((seen[i] & ~COUNT_BITS) == MISSING) seen[i] = PEEK(slots + (ulong)(tile - 1 - i) * 256);
            start += seen[i] & COUNT_BITS;
            if ((seen[i] & ~COUNT_BITS) == COMPLETE) return start;
        }
    }
}

// Each digit has a counter in each of the 32 banks, and each bank serves one pass. The lanes of a warp take the passes
// in different orders, so that they never meet in a bank.
INLINE void count_key(local uint* counters, Key bits) {
    UNROLL for (uint step = 0; step < KEY_BYTES; step++) {
        uint bank = (LANE + step) % 32, shift = bank % KEY_BYTES * 8;
        atomic_inc(counters + DIGIT(bits) * 32 + bank);
    }
}

KERNEL void count(global const Key* keys, ulong skip, ulong len, ulong span, uint unused, global T* table) {
    local uint counters[256 * 32];
    for (uint i = ITEM; i < 256 * 32; i += GROUP) counters[i] = 0;
    SYNC_GROUP();
    keys += skip;
    ulong i = FIRST + ITEM, end = END;
    for (; i + 15 * GROUP < end; i += 16 * GROUP) {
        Key rows[16];
        UNROLL for (uint r = 0; r < 16; r++) rows[r] = keys[i + r * GROUP];
        UNROLL for (uint r = 0; r < 16; r++) count_key(counters, rows[r]);
    }
    for (; i < end; i += GROUP) count_key(counters, keys[i]);
    SYNC_GROUP();
    for (uint entry = ITEM; entry < 256 * KEY_BYTES; entry += GROUP) {
        uint digit = entry / KEY_BYTES, pass = entry % KEY_BYTES, sum = 0;
        for (uint bank = pass; bank < 32; bank += KEY_BYTES) {
            sum += counters[digit * 32 + (bank + digit * KEY_BYTES) % 32];
        }
        if (sum) ATOMIC_ADD(table + entry, (T)sum);
    }
}
#else
KERNEL void count(global const Key* keys, ulong skip, ulong len, ulong span, uint shift, global T* table) {
    local uint counters[256];
    counters[ITEM] = 0;
    SYNC_GROUP();
    for (ulong i = FIRST + ITEM, end = END; i < end; i += GROUP) {
        atomic_inc(counters + DIGIT(keys[skip + i]));
    }
    SYNC_GROUP();
    table[ITEM * get_num_groups(0) + get_group_id(0)] = counters[ITEM];
}
#endif

KERNEL void place(global const Key* keys, ulong keys_skip, global Key* new_keys, ulong new_keys_skip,
                  global const Value* values, ulong values_skip, global Value* new_values, ulong new_values_skip,
                  ulong len, ulong span, uint shift, global T* table) {
    local union { Key keys[TILE]; Value values[TILE]; } stage;
    local uint counters[CREWS][256];
    local T room[SCAN_ROOM], offsets[256];
    local uint* own_counters = counters[ITEM / CREW];
    new_keys += new_keys_skip;
    // Where the keys with this work-item's digit go next.
    T next = 0, unused;
#if SINGLE_PASS
    local uint taken;
    if (ITEM == 0) taken = atomic_inc((global uint*)(table + 256 * KEY_BYTES + shift / 8));
    UNROLL for (uint i = 0; i < 256; i += CREW) own_counters[i + SEAT] = 0;
    SYNC_GROUP();
    uint tile = taken;
    ulong first = (ulong)tile * TILE;
    global T* slots = table + SLOTS_START + ITEM;
    if (tile == 0) next = scan_group(table[ITEM * KEY_BYTES + shift / 8], &unused, room);
    {
#else
    next = table[ITEM * get_num_groups(0) + get_group_id(0)];
    for (ulong first = FIRST; first < END; first += TILE) {
        for (uint i = 0; i < 256; i += CREW) own_counters[i + SEAT] = 0;
        SYNC_GROUP();
#endif
        // The last tile is padded with the greatest key. That lands past the end, and is not written.
        uint count = min(len - first, (ulong)TILE), own = ITEM / CREW * CREW * ROWS + SEAT;
        global const Key* from = keys + keys_skip + first + own;
        Key rows[ROWS];
        if (count == TILE) {
            UNROLL for (uint r = 0; r < ROWS; r++) rows[r] = from[r * CREW];
        } else {
            UNROLL for (uint r = 0; r < ROWS; r++) {
                rows[r] = own + r * CREW < count ? from[r * CREW] : GREATEST;
            }
        }
        UNROLL for (uint r = 0; r < ROWS; r++) atomic_inc(own_counters + DIGIT(rows[r]));
        SYNC_GROUP();

        // Counting before ranking lets later tiles have the counts early, and makes a turn a place in the stage.
        uint total = total_of_digit(counters);
#if SINGLE_PASS
        if (tile) POST(slots + (ulong)tile * 256, PARTIAL | total);
#endif
        uint start = scan_group(total, &unused, room);
        deal_turns(counters, start);
        SYNC_GROUP();

        uint turns[ROWS];
        ROW_LOOP for (uint r = 0; r < ROWS; r++) {
            turns[r] = take_turn(own_counters, DIGIT(rows[r]));
            stage.keys[turns[r]] = rows[r];
        }
#if SINGLE_PASS
        if (tile) next = look_back(slots, tile, shift);
        POST(slots + (ulong)tile * 256, COMPLETE | ((next + total) & COUNT_BITS));
#endif
        offsets[ITEM] = next - start;
        next += total;
        SYNC_GROUP();

        T places[ROWS];
        UNROLL for (uint r = 0; r < ROWS; r++) {
            Key key = stage.keys[r * GROUP + ITEM];
            places[r] = offsets[DIGIT(key)] + r * GROUP + ITEM;
            if (places[r] < (T)len) new_keys[places[r]] = key;
        }
#if VALUE_BYTES
        Value carried[ROWS];
        UNROLL for (uint r = 0; r < ROWS; r++) {
            carried[r] = own + r * CREW < count ? values[values_skip + first + own + r * CREW] : 0;
        }
        SYNC_GROUP();
        UNROLL for (uint r = 0; r < ROWS; r++) stage.values[turns[r]] = carried[r];
        SYNC_GROUP();
        UNROLL for (uint r = 0; r < ROWS; r++) {
            if (places[r] < (T)len) new_values[new_values_skip + places[r]] = stage.values[r * GROUP + ITEM];
        }
#endif
    }
}
