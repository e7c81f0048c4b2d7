//! Sorts what a launch was called with into arguments, options and a grid.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warploom::Options;
use warploom::binding::Rule;
use warploom_front::{Annotation, Constant, Definition};
use warploom_ir::{Elem, Tile};

use crate::resolve;

/// One value for each parameter.
pub type Values<'py> = SmallVec<[Option<Bound<'py, PyAny>>; 32]>;

type Setter = fn(&mut Options, &Bound<'_, PyAny>) -> PyResult<()>;

/// The options of a launch, under Triton's names where it has them.
const OPTIONS: [(&str, Setter); 8] = [
    ("num_warps", |options, value| value.extract().map(|count| options.num_warps = count)),
    ("num_stages", |options, value| value.extract().map(|count| options.num_stages = count)),
    ("cluster", |options, value| value.extract().map(|count| options.cluster = count)),
    ("maxnreg", |options, value| value.extract().map(|count| options.max_registers = Some(count))),
    ("enable_fp_fusion", |options, value| value.is_truthy().map(|flag| options.fuse_multiply_add = flag)),
    ("debug", |options, value| value.is_truthy().map(|flag| options.debug = flag)),
    ("launch_pdl", |options, value| value.is_truthy().map(|flag| options.programmatic = flag)),
    ("launch_cooperative_grid", |options, value| value.is_truthy().map(|flag| options.cooperative = flag)),
];

/// Options that steer only Triton's own machinery, and never what a kernel computes.
const IGNORED: [&str; 5] = ["num_ctas", "extern_libs", "ptx_options", "ptx_version", "sanitize_overflow"];

pub struct Signature {
    pub kernel: String,
    pub rules: Vec<Rule>,
    /// Before the launch's own keywords.
    pub options: Options,
    names: Vec<Py<PyString>>,
    defaults: Vec<Option<Py<PyAny>>>,
    /// By the address of the interned name.
    keywords: FxHashMap<usize, Keyword>,
}

/// A kernel may name a parameter after an option, and then a keyword sets both.
struct Keyword {
    _interned: Py<PyString>,
    parameter: Option<usize>,
    option: Option<Setter>,
}

impl Signature {
    pub fn new(jit_function: &Bound<'_, PyAny>, definition: &Definition) -> PyResult<Self> {
        let py = jit_function.py();
        let mut rules: Vec<Rule> = definition.parameters().iter().map(Rule::new).collect();
        let names: Vec<Bound<'_, PyString>> = rules.iter().map(|rule| PyString::intern(py, &rule.name)).collect();
        let opaque = jit_function.getattr("do_not_specialize")?;
        let unaligned = jit_function.getattr("do_not_specialize_on_alignment")?;
        let annotations = jit_function.getattr("_annotations")?.cast_into::<PyDict>()?;
        for (index, (rule, name)) in rules.iter_mut().zip(&names).enumerate() {
            // The front end read only the annotation's text, which may be an alias.
            if rule.annotation == Annotation::None
                && let Some(annotation) = annotations.get_item(name)?
            {
                match resolve::constant(&annotation) {
                    Ok(Constant::Builtin(class)) if class.name() == "constexpr" => {
                        rule.annotation = Annotation::Constexpr;
                    }
                    Ok(Constant::Type(Tile { elem: Elem::Num(dtype), .. })) => {
                        rule.annotation = Annotation::Scalar(dtype);
                    }
                    _ => {}
                }
            }
            let listed = |list: &Bound<'_, PyAny>| PyResult::Ok(list.contains(name)? || list.contains(index)?);
            rule.fold_one = !listed(&opaque)?;
            rule.align = rule.fold_one && !listed(&unaligned)?;
        }

        let defaults = jit_function.getattr("defaults")?.cast_into::<PyDict>()?;
        let default = |name| Ok(defaults.get_item(name)?.map(Bound::unbind));
        let defaults = names.iter().map(default).collect::<PyResult<_>>()?;

        let mut keywords = FxHashMap::default();
        let mut add = |name: Bound<'_, PyString>, parameter: Option<usize>, option: Option<Setter>| {
            let address = name.as_ptr() as usize;
            let keyword = keywords.entry(address).or_insert(Keyword { _interned: name.unbind(), parameter, option });
            keyword.option = option;
        };
        names.iter().enumerate().for_each(|(index, name)| add(name.clone(), Some(index), None));
        OPTIONS.iter().for_each(|(name, set)| add(PyString::intern(py, name), None, Some(*set)));
        IGNORED.iter().for_each(|name| add(PyString::intern(py, name), None, None));

        let mut options = Options::default();
        options.debug = jit_function.getattr("debug")?.is_truthy()?;
        let names = names.into_iter().map(Bound::unbind).collect();
        Ok(Self { kernel: definition.name().to_owned(), rules, options, names, defaults, keywords })
    }

    /// Fills `values`, which starts empty and ends with no `None`, and returns the options.
    #[inline]
    pub fn bind<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        values: &mut Values<'py>,
    ) -> PyResult<Options> {
        let (py, count) = (args.py(), self.rules.len());
        values.extend(args.iter().map(Some));
        if values.len() > count {
            return Err(self.mistake(&format!("takes {count} arguments, and got {}", values.len())));
        }
        let positional = values.len();
        values.resize(count, None);
        let mut options = self.options;
        for (name, value) in kwargs.into_iter().flatten() {
            let keyword = match self.keywords.get(&(name.as_ptr() as usize)) {
                Some(keyword) => keyword,
                None => self.keyword_by_text(&name)?,
            };
            if let Some(set) = keyword.option.filter(|_| !value.is_none()) {
                set(&mut options, &value).map_err(|_| self.mistake(&format!("cannot use {name}={value:?}")))?;
            }
            match keyword.parameter {
                Some(index) if index < positional => return Err(self.mistake(&format!("got `{name}` twice"))),
                Some(index) => values[index] = Some(value),
                None => {}
            }
        }
        for index in positional..count {
            if values[index].is_none() {
                let missing = || self.mistake(&format!("is missing its argument `{}`", self.rules[index].name));
                values[index] = Some(self.defaults[index].as_ref().ok_or_else(missing)?.bind(py).clone());
            }
        }
        Ok(options)
    }

    /// A grid is one to three sizes, or a function from the arguments, by name, to those.
    #[inline]
    pub fn grid<'py>(&self, grid: &Bound<'py, PyAny>, values: &Values<'py>) -> PyResult<[u64; 3]> {
        if !grid.is_callable() {
            return sizes(grid);
        }
        let arguments = PyDict::new(grid.py());
        for (name, value) in self.names.iter().zip(values) {
            arguments.set_item(name, value)?;
        }
        sizes(&grid.call1((arguments,))?)
    }

    /// A name that was built at run time is not interned.
    #[cold]
    fn keyword_by_text(&self, name: &Bound<'_, PyAny>) -> PyResult<&Keyword> {
        let interned = PyString::intern(name.py(), &name.str()?.to_cow()?);
        self.keywords.get(&(interned.as_ptr() as usize)).ok_or_else(|| {
            let options = OPTIONS.map(|(name, _)| name).join(", ");
            self.mistake(&format!("has no parameter `{name}`, and the options of a launch are {options}"))
        })
    }

    #[cold]
    fn mistake(&self, problem: &str) -> PyErr {
        PyTypeError::new_err(format!("`{}` {problem}", self.kernel))
    }
}

#[inline]
fn sizes(grid: &Bound<'_, PyAny>) -> PyResult<[u64; 3]> {
    let tuple = match (grid.cast::<PyTuple>(), grid.cast::<PyList>()) {
        (Ok(tuple), _) => Some(tuple.clone()),
        (_, Ok(list)) => Some(list.to_tuple()),
        _ => None,
    };
    let Some(tuple) = tuple.filter(|tuple| (1..=3).contains(&tuple.len())) else {
        return Err(PyTypeError::new_err(format!("a grid is a tuple of one to three sizes, not {grid:?}")));
    };
    let mut sizes = [1; 3];
    for (size, item) in sizes.iter_mut().zip(tuple.iter()) {
        let number = item.extract::<i64>().ok().and_then(|number| u64::try_from(number).ok());
        *size =
            number.ok_or_else(|| PyValueError::new_err(format!("the grid {grid:?} cannot have the size {item:?}")))?;
    }
    Ok(sizes)
}
