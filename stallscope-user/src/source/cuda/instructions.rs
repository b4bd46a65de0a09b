//! Which instructions can take a probe, and at what cost.

/// As much code as the functions here look at.
pub const READ_BYTES: usize = 16;

/// The offset of a `push` that the function begins with, on x86. What may come before it leaves
/// the stack and the arguments as they are.
pub fn emulated_instruction(code: &[u8]) -> Option<u64> {
    let skipped = match code {
        [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] => return Some(0),
        // endbr64
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,
        // libcuda's test of whether it has been shut down: cmpl $VALUE, OFFSET(%rip), then je
        [0x81, 0x3d, _, _, _, _, _, _, _, _, 0x74, _, ..] => 12,
        _ => return None,
    };
    Some(skipped as u64 + emulated_instruction(&code[skipped..])?)
}

/// Kernels can take the opcode of an AVX instruction for that of a jump or a `nop`, and emulate that
/// instead. The job would then compute something else.
pub fn is_safe_to_probe(code: &[u8]) -> bool {
    // The segments and the address size are the only prefixes that these encodings allow.
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0x67);
    // VEX has two forms. The others are EVEX and XOP.
    !matches!(code.iter().find(|byte| !is_prefix(byte)), Some(0xc4 | 0xc5 | 0x62 | 0x8f))
}

/// Whether the last instruction is a whole call. `code` has to begin with a whole instruction.
#[cfg(target_arch = "x86_64")]
pub fn ends_with_call(code: &[u8]) -> bool {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};
    let all = Vec::from_iter(
        Decoder::new(64, code, DecoderOptions::NONE).iter().map(|one| one.mnemonic()),
    );
    // After bytes that make no instruction, the next one's start is not known.
    all.last() == Some(&Mnemonic::Call) && !all.contains(&Mnemonic::INVALID)
}

/// Whether the last instruction is a `bl`, or any kind of `blr`.
#[cfg(target_arch = "aarch64")]
pub fn ends_with_call(code: &[u8]) -> bool {
    let ([.., last], []) = code.as_chunks() else { return false };
    let word = u32::from_le_bytes(*last);
    word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_goes_on_a_push_only_while_the_stack_is_as_it_was_called() {
        let shutdown_test = [0x81, 0x3d, 1, 2, 3, 4, 5, 6, 7, 8, 0x74, 0x44];
        let starts: [(&[u8], _); 5] = [
            (&[], Some(0)),
            (&[0xf3, 0x0f, 0x1e, 0xfa], Some(4)),
            (&shutdown_test, Some(12)),
            (&shutdown_test[..10], None),
            // sub $8, %rsp
            (&[0x48, 0x83, 0xec, 0x08], None),
        ];
        for (start, offset) in starts {
            assert_eq!(emulated_instruction(&[start, &[0x55, 0x48, 0x89]].concat()), offset);
        }
    }

    #[test]
    fn no_probe_goes_on_an_avx_instruction() {
        let instructions: [(_, &[u8], _); 6] = [
            ("vmovdqu %xmm0, (%rdi)", &[0xc5, 0xfa, 0x7f, 0x07], false),
            ("vmovdqu %xmm0, %fs:(%rdi)", &[0x64, 0xc5, 0xfa, 0x7f, 0x07], false),
            ("vmovq %xmm0, %rax", &[0xc4, 0xe1, 0xf9, 0x7e, 0xc0], false),
            ("vmovdqu64 %zmm0, (%rdi)", &[0x62, 0xf1, 0xfe, 0x48, 0x7f, 0x07], false),
            ("mov %rax, %rbp", &[0x48, 0x89, 0xc5], true),
            ("movdqu %xmm0, (%rdi)", &[0xf3, 0x0f, 0x7f, 0x07], true),
        ];
        for (text, code, is_safe) in instructions {
            assert_eq!(is_safe_to_probe(code), is_safe, "{text}");
        }
    }
}
