// One pass of a radix sort, by the byte at `shift`. `count` gives each run's histogram, the host scans them digit by
// digit, and `place` moves each run's elements to where its digits start. With ONE_GROUP, `sort` makes all the passes
// over a single run.

#define DIGIT(bits) ((uint)(to_ordered(bits) >> shift) & 255)
#if VALUE_BYTES
#define Value BITS(VALUE_BYTES)
#else
#define Value uchar
#endif

#if ONE_GROUP
// Each pass goes to the scratch keys and values, and is copied back, which costs little while they are in the cache.
KERNEL void sort(global Key* keys, ulong keys_skip, global Value* values, ulong values_skip, global Key* scratch_keys,
                 global Value* scratch_values, ulong len) {
    keys += keys_skip;
    values += values_skip;
    for (uint shift = 0; shift < 8 * KEY_BYTES; shift += 8) {
        uint next[256];
        for (uint digit = 0; digit < 256; digit++) next[digit] = 0;
        for (uint i = 0; i < len; i++) next[DIGIT(keys[i])]++;
        for (uint digit = 0, start = 0; digit < 256; digit++) {
            uint count = next[digit];
            next[digit] = start;
            start += count;
        }
        for (uint i = 0; i < len; i++) {
            uint at = next[DIGIT(keys[i])]++;
            scratch_keys[at] = keys[i];
            if (VALUE_BYTES) scratch_values[at] = values[i];
        }
        for (uint i = 0; i < len; i++) keys[i] = scratch_keys[i];
        for (uint i = 0; VALUE_BYTES && i < len; i++) values[i] = scratch_values[i];
    }
}
#else
KERNEL void count(global const Key* keys, ulong skip, ulong len, ulong span, uint shift, global T* table) {
    T counts[256];
    for (uint digit = 0; digit < 256; digit++) counts[digit] = 0;
    for (ulong i = FIRST, end = END; i < end; i++) counts[DIGIT(keys[skip + i])]++;
    for (uint digit = 0; digit < 256; digit++) table[digit * get_num_groups(0) + get_group_id(0)] = counts[digit];
}

KERNEL void place(global const Key* keys, ulong keys_skip, global Key* new_keys, ulong new_keys_skip,
                  global const Value* values, ulong values_skip, global Value* new_values, ulong new_values_skip,
                  ulong len, ulong span, uint shift, global const T* table) {
    T next[256];
    for (uint digit = 0; digit < 256; digit++) next[digit] = table[digit * get_num_groups(0) + get_group_id(0)];
    for (ulong i = FIRST, end = END; i < end; i++) {
        Key key = keys[keys_skip + i];
        T at = next[DIGIT(key)]++;
        // This holds unless the keys have changed since they were counted.
        if (at < len) {
            new_keys[new_keys_skip + at] = key;
            if (VALUE_BYTES) new_values[new_values_skip + at] = values[values_skip + i];
        }
    }
}
#endif
