//! The language's modules: which name means which builtin, prelude function, type or module.

use warploom_ir::{DType, Elem};

use crate::builtins::{self, Native};
use crate::constant::{DTYPES, FOREIGN_DTYPES};
use crate::{Constant, limits, prelude, threads};

/// A function that the front end implements itself.
#[derive(Clone, Copy)]
pub struct Builtin(pub(crate) &'static Native);

impl Builtin {
    pub fn name(self) -> &'static str {
        self.0.name
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

/// One of the language's modules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Namespace(Kind);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Root,
    Language,
    PropagateNan,
    Extra,
    Cuda,
    Libdevice,
    TargetInfo,
    Hardware,
    Python,
}

impl Namespace {
    pub(crate) const ROOT: Self = Self(Kind::Root);
    pub(crate) const LANGUAGE: Self = Self(Kind::Language);
    pub(crate) const LIBDEVICE: Self = Self(Kind::Libdevice);
    pub(crate) const HARDWARE: Self = Self(Kind::Hardware);
    pub(crate) const PYTHON: Self = Self(Kind::Python);

    /// The name that Python imports it by.
    pub fn path(self) -> &'static str {
        match self.0 {
            Kind::Root => "warploom",
            Kind::Language => "warploom.language",
            Kind::PropagateNan => "warploom.language.PropagateNan",
            Kind::Extra => "warploom.language.extra",
            Kind::Cuda => "warploom.language.extra.cuda",
            Kind::Libdevice => "warploom.language.extra.libdevice",
            Kind::TargetInfo => "warploom.language.target_info",
            Kind::Hardware => "hw",
            Kind::Python => "builtins",
        }
    }

    pub fn get(self, name: &str) -> Option<Constant> {
        let native = || self.natives().iter().find_map(|table| builtins::find(table, name));
        let member = || self.members().iter().find(|(known, _)| *known == name).map(|(_, member)| member.constant());
        let dtype = || self.dtypes().find(|known| *known == name).and_then(Constant::dtype_named);
        let written = || {
            let function = self.files().iter().find_map(|file| file.get(name));
            function.filter(|_| !name.starts_with('_')).map(Constant::Function)
        };
        let of_threads = || (self == Self::ROOT).then(|| threads::member(name)).flatten();
        native().or_else(member).or_else(dtype).or_else(written).or_else(of_threads)
    }

    /// Its public names.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let natives = self.natives().iter().flat_map(|table| table.iter().map(|native| native.name));
        let members = self.members().iter().map(|(name, _)| *name);
        let written = self.files().iter().flat_map(|file| file.names());
        let of_threads = threads::names().take_while(move |_| self == Self::ROOT);
        natives
            .chain(of_threads)
            .chain(members)
            .chain(self.dtypes())
            .chain(written)
            .filter(|name| !name.starts_with('_'))
    }

    fn natives(self) -> &'static [&'static [Native]] {
        use builtins::*;
        static LANGUAGE: [&[Native]; 10] = [
            threads::print::LANGUAGE,
            memory::LANGUAGE,
            create::LANGUAGE,
            arithmetic::LANGUAGE,
            reduce::LANGUAGE,
            shape::LANGUAGE,
            dot::LANGUAGE,
            meta::LANGUAGE,
            window::LANGUAGE,
            hardware::LANGUAGE,
        ];
        static PYTHON: [&[Native]; 2] = [python::BUILTINS, threads::print::PYTHON];
        static ROOT: [&[Native]; 2] = [roles::ROOT, meta::ROOT];
        match self.0 {
            Kind::Root => &ROOT,
            Kind::Language => &LANGUAGE,
            Kind::Cuda => std::slice::from_ref(&hardware::CUDA),
            Kind::TargetInfo => std::slice::from_ref(&hardware::TARGET_INFO),
            Kind::Hardware => std::slice::from_ref(&hardware::BARE),
            Kind::Python => &PYTHON,
            Kind::PropagateNan | Kind::Extra | Kind::Libdevice => &[],
        }
    }

    fn members(self) -> &'static [(&'static str, Member)] {
        use Member::{Int, Module, Pointer};
        match self.0 {
            Kind::Root => &[("language", Module(Kind::Language))],
            // Triton spreads the language over several modules. Here each of them is the whole.
            Kind::Language => &[
                ("math", Module(Kind::Language)),
                ("core", Module(Kind::Language)),
                ("standard", Module(Kind::Language)),
                ("random", Module(Kind::Language)),
                ("extra", Module(Kind::Extra)),
                ("target_info", Module(Kind::TargetInfo)),
                ("PropagateNan", Module(Kind::PropagateNan)),
                ("pi32_t", Pointer(DType::I32)),
                ("CONSTEXPR_0", Int(0)),
                ("TRITON_MAX_TENSOR_NUMEL", Int(limits::TILE_ELEMENTS)),
            ],
            Kind::PropagateNan => &[("NONE", Int(0)), ("ALL", Int(0xFFFF))],
            Kind::Extra => &[("cuda", Module(Kind::Cuda)), ("libdevice", Module(Kind::Libdevice))],
            Kind::Cuda => &[("libdevice", Module(Kind::Libdevice))],
            Kind::Libdevice | Kind::TargetInfo | Kind::Hardware | Kind::Python => &[],
        }
    }

    fn dtypes(self) -> impl Iterator<Item = &'static str> {
        let all = DTYPES.iter().map(|(_, name, _)| *name).chain(FOREIGN_DTYPES.iter().map(|(name, _)| *name));
        all.take_while(move |_| self.0 == Kind::Language)
    }

    fn files(self) -> &'static [&'static prelude::File] {
        static LANGUAGE: [&prelude::File; 4] = [&prelude::MATH, &prelude::STANDARD, &prelude::RANDOM, &prelude::DOT];
        static LIBDEVICE: [&prelude::File; 2] = [&prelude::LIBDEVICE, &prelude::SPECIAL];
        match self.0 {
            Kind::Language => &LANGUAGE,
            Kind::Libdevice => &LIBDEVICE,
            _ => &[],
        }
    }
}

enum Member {
    Module(Kind),
    Int(u64),
    Pointer(DType),
}

impl Member {
    fn constant(&self) -> Constant {
        match *self {
            Self::Module(kind) => Constant::Namespace(Namespace(kind)),
            Self::Int(value) => Constant::Int(value.into()),
            Self::Pointer(dtype) => Elem::Ptr(dtype).into(),
        }
    }
}
