//! The OpenCL extensions that kernel libraries choose by.

macro_rules! extensions {
    ($($flag:ident = $bit:literal, $name:literal;)*) => {
        bitflags::bitflags! {
            /// A set of well-known extensions, by their OpenCL names on every backend.
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct Extensions: u64 {
                $(#[doc = concat!("`", $name, "`")] const $flag = 1 << $bit;)*
            }
        }

        const NAMES: &[(Extensions, &str)] = &[$((Extensions::$flag, $name)),*];
    };
}

extensions! {
    FP16 = 0, "cl_khr_fp16";
    FP64 = 1, "cl_khr_fp64";
    GLOBAL_INT32_BASE_ATOMICS = 2, "cl_khr_global_int32_base_atomics";
    GLOBAL_INT32_EXTENDED_ATOMICS = 3, "cl_khr_global_int32_extended_atomics";
    LOCAL_INT32_BASE_ATOMICS = 4, "cl_khr_local_int32_base_atomics";
    LOCAL_INT32_EXTENDED_ATOMICS = 5, "cl_khr_local_int32_extended_atomics";
    INT64_BASE_ATOMICS = 6, "cl_khr_int64_base_atomics";
    INT64_EXTENDED_ATOMICS = 7, "cl_khr_int64_extended_atomics";
    FLOAT_ATOMICS = 8, "cl_ext_float_atomics";
    SUBGROUPS = 9, "cl_khr_subgroups";
    INTEL_GLOBAL_FLOAT_ATOMICS = 10, "cl_intel_global_float_atomics";
    INTEL_SUBGROUPS = 11, "cl_intel_subgroups";
    INTEL_SUBGROUPS_CHAR = 12, "cl_intel_subgroups_char";
    INTEL_SUBGROUPS_SHORT = 13, "cl_intel_subgroups_short";
    INTEL_SUBGROUPS_LONG = 14, "cl_intel_subgroups_long";
    INTEL_SUBGROUP_LOCAL_BLOCK_IO = 15, "cl_intel_subgroup_local_block_io";
    INTEL_REQUIRED_SUBGROUP_SIZE = 16, "cl_intel_required_subgroup_size";
    INTEL_DOT_ACCUMULATE = 17, "cl_intel_dot_accumulate";
    INTEL_MATRIX_MULTIPLY_ACCUMULATE = 18, "cl_intel_subgroup_matrix_multiply_accumulate";
    INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE = 19, "cl_intel_subgroup_split_matrix_multiply_accumulate";
    INTEL_VARIABLE_EU_THREAD_COUNT = 20, "cl_intel_variable_eu_thread_count";
    INTEL_USM = 21, "cl_intel_unified_shared_memory";
    INTEL_BFLOAT16_CONVERSIONS = 22, "cl_intel_bfloat16_conversions";
}

impl Extensions {
    /// The OpenCL name of each extension in the set.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.iter().filter(move |(flag, _)| self.contains(*flag)).map(|(_, name)| *name)
    }

    pub(super) fn among(names: &[String]) -> Self {
        NAMES.iter().filter(|(_, name)| names.iter().any(|listed| listed == name)).map(|(flag, _)| *flag).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_whole_words() {
        let found = Extensions::among(&["cl_intel_subgroups_short".into(), "cl_khr_fp64x".into()]);
        assert_eq!(found, Extensions::INTEL_SUBGROUPS_SHORT);
        assert_eq!(found.names().collect::<Vec<_>>(), ["cl_intel_subgroups_short"]);
    }
}
