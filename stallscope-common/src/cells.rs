//! Views of the map values that several programs, and several CPUs, hold at once.
//!
//! A `&mut` to such a value would promise the compiler that nothing else points to it. So the
//! programs use a twin of the same layout in which each field is a `Cell`.

use core::cell::Cell;

use crate::identity::{DeviceId, OwnerId};

/// # Safety
///
/// `Cells` must have the layout of `Self`, with every byte inside a `Cell`.
pub unsafe trait HasCells {
    type Cells;
}

macro_rules! scalars {
    ($($kind:ty),*) => {$(
        // SAFETY: a `Cell` has the layout of its content.
        unsafe impl HasCells for $kind {
            type Cells = Cell<$kind>;
        }
    )*};
}

scalars!(u8, u16, u32, u64, OwnerId, DeviceId);

// SAFETY: the layout of an array follows from that of its items.
unsafe impl<T: HasCells, const N: usize> HasCells for [T; N] {
    type Cells = [T::Cells; N];
}

/// Defines a `repr(C)` struct and its twin of cells.
macro_rules! with_cells {
    ($(#[$doc:meta])* pub struct $name:ident, $cells:ident {
        $($(#[$field_doc:meta])* pub $field:ident: $kind:ty,)*
    }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        #[repr(C)]
        pub struct $cells { $(pub $field: <$kind as $crate::cells::HasCells>::Cells,)* }

        // SAFETY: both are `repr(C)` with fields of the same layouts, and have no implicit padding.
        unsafe impl $crate::cells::HasCells for $name {
            type Cells = $cells;
        }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$kind>())*);

        impl $cells {
            #[inline(always)]
            pub fn get(&self) -> $name {
                // SAFETY: the layouts are equal.
                unsafe { core::ptr::from_ref(self).cast::<$name>().read() }
            }

            #[inline(always)]
            pub fn set(&self, value: $name) {
                // SAFETY: the layouts are equal, and every byte is inside a `Cell`.
                unsafe { core::ptr::from_ref(self).cast::<$name>().cast_mut().write(value) }
            }
        }
    };
}
pub(crate) use with_cells;
