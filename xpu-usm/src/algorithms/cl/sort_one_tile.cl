// All the passes of a radix sort over a single tile, which stays in the group meanwhile. It follows `rank.cl`.

// Only as many rows are used as the keys fill. Without lanes all are, since a row then has barriers for the whole group,
// and PoCL's compiler aborts on those in a loop whose length it does not know.
#if LANES == 1
#define USED_ROWS ROWS
#define FOR_USED_ROWS ROW_LOOP for (uint r = 0; r < ROWS; r++)
#else
#define USED_ROWS ((len + GROUP - 1) / GROUP)
#define FOR_USED_ROWS UNROLL for (uint r = 0; r < ROWS; r++) if (r < used)
#endif

KERNEL void sort(global Key* keys, ulong keys_skip, global Value* values, ulong values_skip, global Key* unused_keys,
                 global Value* unused_values, ulong len) {
    local union { Key keys[TILE]; Value values[TILE]; } stage;
    local uint counters[CREWS][256];
    local T room[SCAN_ROOM];
    local uint* own_counters = counters[ITEM / CREW];
    uint used = USED_ROWS, own = ITEM / CREW * CREW * used + SEAT, turns[ROWS];
    Key rows[ROWS];
    Value carried[ROWS];
    // The rows are padded with the greatest key. That stays past the end, and is not written.
    FOR_USED_ROWS {
        uint i = own + r * CREW;
        rows[r] = i < len ? keys[keys_skip + i] : GREATEST;
        carried[r] = VALUE_BYTES && i < len ? values[values_skip + i] : 0;
    }
    _Pragma("unroll 1") for (uint shift = 0; shift < 8 * KEY_BYTES; shift += 8) {
        for (uint i = 0; i < 256; i += CREW) own_counters[i + SEAT] = 0;
        SYNC_GROUP();
        FOR_USED_ROWS atomic_inc(own_counters + DIGIT(rows[r]));
        SYNC_GROUP();
        T all;
        deal_turns(counters, scan_group(total_of_digit(counters), &all, room));
        SYNC_GROUP();
        FOR_USED_ROWS {
            turns[r] = take_turn(own_counters, DIGIT(rows[r]));
            stage.keys[turns[r]] = rows[r];
        }
        SYNC_GROUP();
        FOR_USED_ROWS rows[r] = stage.keys[own + r * CREW];
#if VALUE_BYTES
        SYNC_GROUP();
        FOR_USED_ROWS stage.values[turns[r]] = carried[r];
        SYNC_GROUP();
        FOR_USED_ROWS carried[r] = stage.values[own + r * CREW];
#endif
    }
    FOR_USED_ROWS {
        uint i = own + r * CREW;
        if (i < len) keys[keys_skip + i] = rows[r];
        if (VALUE_BYTES && i < len) values[values_skip + i] = carried[r];
    }
}
