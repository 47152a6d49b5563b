// Stands before every OpenCL C program on CUDA, and replaces the work-item functions that a CUDA grid cannot answer.
// NVIDIA's own read undocumented registers, which only its OpenCL driver sets, and keep 32 bits of an offset.
//
// A register `%xpu_range_N` stands for the bytes from N on in the kernel's hidden `Range` parameter. It is declared on
// the spot, so that the PTX is valid as it is. The rewrite then turns the move from it into a load.

#define XPU_INLINE inline __attribute__((always_inline, unused))
#define XPU_ASSEMBLY(type, name, constraint, text) \
    XPU_INLINE type name(void) { type xpu_value; __asm__(text : constraint(xpu_value)); return xpu_value; }
#define XPU_MOVE(bits, at) "{ .reg .b" #bits " %%xpu_range_" #at "; mov.b" #bits " %0, %%xpu_range_" #at "; }"

XPU_ASSEMBLY(ulong, xpu_offset_0, "=l", XPU_MOVE(64, 0))
XPU_ASSEMBLY(ulong, xpu_offset_1, "=l", XPU_MOVE(64, 8))
XPU_ASSEMBLY(ulong, xpu_offset_2, "=l", XPU_MOVE(64, 16))
XPU_ASSEMBLY(uint, xpu_first_0, "=r", XPU_MOVE(32, 24))
XPU_ASSEMBLY(uint, xpu_first_1, "=r", XPU_MOVE(32, 28))
XPU_ASSEMBLY(uint, xpu_first_2, "=r", XPU_MOVE(32, 32))
XPU_ASSEMBLY(uint, xpu_groups_0, "=r", XPU_MOVE(32, 36))
XPU_ASSEMBLY(uint, xpu_groups_1, "=r", XPU_MOVE(32, 40))
XPU_ASSEMBLY(uint, xpu_groups_2, "=r", XPU_MOVE(32, 44))
XPU_ASSEMBLY(uint, xpu_get_work_dim, "=r", XPU_MOVE(32, 48))
XPU_ASSEMBLY(uint, xpu_block_0, "=r", "mov.u32 %0, %%ctaid.x;")
XPU_ASSEMBLY(uint, xpu_block_1, "=r", "mov.u32 %0, %%ctaid.y;")
XPU_ASSEMBLY(uint, xpu_block_2, "=r", "mov.u32 %0, %%ctaid.z;")

// The names are long because a program's `-D` options apply here too.
#define XPU_PICK(name, otherwise) \
    (xpu_axis == 0 ? name##_0() : xpu_axis == 1 ? name##_1() : xpu_axis == 2 ? name##_2() : otherwise)

XPU_INLINE size_t xpu_get_global_offset(uint xpu_axis) { return XPU_PICK(xpu_offset, 0); }
XPU_INLINE size_t xpu_get_num_groups(uint xpu_axis) { return XPU_PICK(xpu_groups, 1); }
XPU_INLINE size_t xpu_get_group_id(uint xpu_axis) { return XPU_PICK(xpu_first, 0) + XPU_PICK(xpu_block, 0); }

XPU_INLINE size_t xpu_get_global_size(uint xpu_axis) {
    return xpu_get_num_groups(xpu_axis) * (uint)get_local_size(xpu_axis);
}

XPU_INLINE size_t xpu_index(uint xpu_axis) {
    return xpu_get_group_id(xpu_axis) * (uint)get_local_size(xpu_axis) + (uint)get_local_id(xpu_axis);
}

XPU_INLINE size_t xpu_get_global_id(uint xpu_axis) { return xpu_index(xpu_axis) + xpu_get_global_offset(xpu_axis); }

#define get_work_dim xpu_get_work_dim
#define get_global_offset xpu_get_global_offset
#define get_num_groups xpu_get_num_groups
#define get_group_id xpu_get_group_id
#define get_global_size xpu_get_global_size
#define get_global_id xpu_get_global_id

#if __OPENCL_C_VERSION__ >= 200
XPU_INLINE size_t xpu_get_global_linear_id(void) {
    return (xpu_index(2) * xpu_get_global_size(1) + xpu_index(1)) * xpu_get_global_size(0) + xpu_index(0);
}

XPU_INLINE size_t xpu_get_local_linear_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}

#define get_global_linear_id xpu_get_global_linear_id
#define get_local_linear_id xpu_get_local_linear_id
#endif

#undef XPU_INLINE
#undef XPU_ASSEMBLY
#undef XPU_MOVE
#undef XPU_PICK
#line 1
