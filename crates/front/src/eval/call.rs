//! Calls: matching arguments to parameters, and running builtins, helpers and the host's functions.

use std::sync::Arc;

use smallvec::SmallVec;
use warploom_ir::{DType, FileId, Span, Value};

use super::frame::{Frame, Local};
use super::stmt::Flow;
use super::{Builder, Val};
use crate::builtins::Native;
use crate::error::{Fallible, Mistake};
use crate::syntax::Expr;
use crate::{Constant, Definition, Object, limits, prelude};

/// A value, and where the user wrote it.
#[derive(Clone)]
pub struct Arg {
    pub val: Val,
    pub span: Span,
}

type Keywords<'a> = Vec<(&'a str, Arg)>;

/// The parameters of a function of either kind.
struct Signature<'a> {
    function: &'a str,
    /// Each one's name, and whether a call may leave it out.
    parameters: SmallVec<[(&'a str, bool); 10]>,
    positional: usize,
    variadic: bool,
}

impl Builder {
    /// A value that is blamed on the code being evaluated.
    pub fn arg(&self, val: impl Into<Val>) -> Arg {
        Arg { val: val.into(), span: self.span }
    }

    pub fn call(&mut self, callee: &Val, mut positional: Vec<Arg>, keywords: Keywords<'_>) -> Fallible<Val> {
        if self.frame.threads
            && keywords.is_empty()
            && let Some(result) = self.thread_call(callee, &positional)?
        {
            return Ok(result);
        }
        match callee {
            Val::Const(Constant::Builtin(builtin)) => self.call_native(builtin.0, positional, keywords),
            Val::Const(Constant::Function(definition)) => self.call_function(definition, positional, keywords),
            Val::Const(Constant::Object(object)) => {
                let mut arguments = positional.iter().chain(keywords.iter().map(|(_, arg)| arg));
                if arguments.any(|arg| arg.val.to_constant().is_none())
                    && let Ok(Some(Constant::Tuple(fields))) = object.resolve("_fields")
                {
                    return self.named_tuple(callee, &fields, positional, keywords);
                }
                self.call_host(&**object, &positional, &keywords)
            }
            Val::Method(method) => {
                positional.insert(0, self.arg(method.1.clone()));
                self.call(&Val::Const(method.0.clone()), positional, keywords)
            }
            Val::Answer(answer) if positional.is_empty() && keywords.is_empty() => Ok(answer.clone().into()),
            Val::Answer(_) => Err(self.error("this method takes no arguments")),
            Val::Const(Constant::Type(_)) => {
                Err(self.error("a type cannot be called").advise("convert a value with `x.to(dtype)`"))
            }
            _ => Err(self.error(format!("{} cannot be called", self.describe(callee)))),
        }
    }

    /// Calls one of the prelude's functions.
    pub fn expand(&mut self, name: &str, arguments: impl IntoIterator<Item = Val>) -> Fallible<Val> {
        let function = prelude::function(name).ok_or_else(|| self.error(format!("the prelude has no `{name}`")))?;
        self.call_function(&function, arguments.into_iter().map(|value| self.arg(value)).collect(), Vec::new())
    }

    fn call_native(&mut self, native: &Native, positional: Vec<Arg>, keywords: Keywords<'_>) -> Fallible<Val> {
        let words = || native.parameters.split_ascii_whitespace();
        let star = words().position(|word| word.starts_with('*'));
        let parameters: SmallVec<_> =
            words().map(|word| (word.trim_matches(['*', '?']), word.ends_with('?'))).collect();
        let count = star.unwrap_or(parameters.len());
        let signature = Signature { function: native.name, parameters, positional: count, variadic: star.is_some() };
        let args = self.bind(&signature, positional, keywords)?;
        let args: SmallVec<[Arg; 10]> =
            args.into_iter().map(|arg| arg.unwrap_or_else(|| self.arg(Val::NONE))).collect();
        (native.run)(self, &args)
    }

    fn call_function(&mut self, callee: &Definition, positional: Vec<Arg>, keywords: Keywords<'_>) -> Fallible<Val> {
        let syntax = &*callee.syntax;
        let signature = Signature {
            function: &syntax.name,
            parameters: syntax.parameters.iter().map(|parameter| (&*parameter.name, parameter.has_default)).collect(),
            positional: syntax.positional,
            variadic: syntax.variadic,
        };
        let mut args = self.bind(&signature, positional, keywords)?;
        let floating = callee.in_prelude && callee.is_decorated("floating");
        let narrow = if floating { self.widen_floats(&mut args)? } else { None };
        if self.context.calls >= limits::CALL_DEPTH && !callee.in_prelude {
            let mistake = self.error(format!("calls are nested deeper than the limit of {}", limits::CALL_DEPTH));
            return Err(mistake.advise("helpers are inlined, so a recursion must end on a compile-time condition"));
        }

        let call = self.span;
        let file = if callee.in_prelude { FileId::default() } else { self.function.sources.add(callee.source()) };
        let frame = Frame::new(callee, file, call);
        let enters_threads = frame.threads && !self.context.threads;
        if enters_threads && callee.in_prelude {
            self.require_threads(&format!("`wl.{}`", syntax.name))?;
        }
        let caller = std::mem::replace(&mut self.frame, frame);
        self.context.calls += 1;
        let result = match enters_threads {
            true => self.in_each_thread(&mut args, |this, args| this.run_body(callee, args)),
            false => self.run_body(callee, &mut args),
        };
        self.context.calls -= 1;
        (self.frame, self.span) = (caller, call);
        match (result, narrow) {
            (Ok(Val::Tile(wide)), Some(dtype)) if self.function.dtype(wide).is_float() => {
                Ok(self.convert(wide, dtype).into())
            }
            (Err(mistake), _) if !callee.in_prelude && mistake.diagnostic.notes.iter().all(|note| note.0 != call) => {
                Err(mistake.note(call, format!("in this call of `{}`", syntax.name)))
            }
            (result, _) => result,
        }
    }

    fn run_body(&mut self, callee: &Definition, args: &mut [Option<Arg>]) -> Fallible<Val> {
        let declared = callee.parameters().iter().zip(&callee.syntax.defaults);
        let values = args.iter_mut().zip(declared).map(|(arg, (parameter, default))| match (arg.take(), default) {
            (Some(arg), _)
                if let (true, crate::Annotation::Scalar(dtype)) = (self.frame.threads, parameter.annotation) =>
            {
                self.number_as(&arg.val, dtype).map(Val::from)
            }
            (Some(arg), _) => Ok(arg.val),
            (None, Some(default)) => self.default(&parameter.name, default),
            (None, None) => Ok(Val::NONE),
        });
        let values: Vec<Val> = values.collect::<Fallible<_>>()?;
        values.into_iter().enumerate().for_each(|(name, value)| self.frame.locals.set(name, Local::Bound(value)));
        Ok(match self.run(&callee.syntax.body)? {
            Flow::Returned { value, .. } => value,
            Flow::Next => Val::NONE,
        })
    }

    pub(super) fn default(&mut self, parameter: &str, written: &Expr) -> Fallible<Val> {
        self.frame.definition.resolver.default(parameter).map_or_else(|| self.eval(written), |value| Ok(value.into()))
    }

    /// Prepares the arguments of a `@floating` function, which is written only for fp32 and fp64: they get one type
    /// and shape. Narrower floats are widened, and their type is returned for the result to be rounded to.
    fn widen_floats(&mut self, args: &mut [Option<Arg>]) -> Fallible<Option<DType>> {
        let mut values: SmallVec<[Value; 3]> = SmallVec::new();
        let mut common = None;
        let any_tile = args.iter().flatten().any(|arg| matches!(arg.val, Val::Tile(_)));
        for arg in args.iter().flatten().filter(|arg| !(any_tile && arg.val.is_number())) {
            let value = self.tensor(arg)?;
            let dtype = self.number_type(value)?;
            common = Some(common.map_or(Ok(dtype), |other| self.common_type(other, dtype, false))?);
            values.push(value);
        }
        let (Some(common), Some(first)) = (common, args.iter().flatten().next()) else { return Ok(None) };
        if common.is_int() && any_tile {
            return Err(self.expected(first, "floats").advise("convert it with `.to(tl.float32)`"));
        }
        let wide = if common == DType::F64 { DType::F64 } else { DType::F32 };
        let tile = warploom_ir::Tile::new(wide, &self.broadcast_all(&mut values)?);
        for arg in args.iter_mut().flatten() {
            arg.val = self.adopt(&arg.val, &tile)?.into();
        }
        Ok(Some(common).filter(|dtype| dtype.is_float()))
    }

    /// An instance of one of the host's named tuples. The host could not hold its run-time values.
    fn named_tuple(
        &mut self,
        class: &Val,
        fields: &[Constant],
        positional: Vec<Arg>,
        keywords: Keywords<'_>,
    ) -> Fallible<Val> {
        let fields: Arc<[String]> = fields.iter().map(Constant::to_string).collect();
        let (name, defaults) = (self.attribute(class, "__name__")?, self.attribute(class, "_field_defaults")?);
        let name = self.show(&name);
        let mut parameters = SmallVec::new();
        for field in fields.iter() {
            let optional = self.call_method(&defaults, "__contains__", &Val::of(&**field))?;
            parameters.push((&**field, self.truth(&optional)?));
        }
        let signature = Signature { function: &name, parameters, positional: fields.len(), variadic: false };
        let mut items = Vec::new();
        for (arg, field) in self.bind(&signature, positional, keywords)?.into_iter().zip(fields.iter()) {
            items.push(match arg {
                Some(arg) => arg.val,
                None => self.call_method(&defaults, "__getitem__", &Val::of(&**field))?,
            });
        }
        Ok(Val::Named(fields.clone(), self.tuple(items)?.into()))
    }

    fn call_host(&mut self, object: &dyn Object, positional: &[Arg], keywords: &Keywords<'_>) -> Fallible<Val> {
        let constant = |arg: &Arg| {
            arg.val.to_constant().ok_or_else(|| {
                let found = self.describe(&arg.val);
                Mistake::new(arg.span, format!("a Python function runs at compile time, and cannot take {found}"))
                    .advise("decorate it with `@jit`, or call one of the language's functions")
            })
        };
        let positional: Vec<_> = positional.iter().map(constant).collect::<Fallible<_>>()?;
        let keywords: Vec<_> =
            keywords.iter().map(|(name, arg)| Ok((*name, constant(arg)?))).collect::<Fallible<_>>()?;
        object.call(&positional, &keywords).map(Val::from).map_err(|why| self.error(format!("this call failed: {why}")))
    }

    /// The argument for each parameter, or `None` for one that was left out and may be.
    fn bind(
        &self,
        signature: &Signature<'_>,
        positional: Vec<Arg>,
        keywords: Keywords<'_>,
    ) -> Fallible<SmallVec<[Option<Arg>; 10]>> {
        let Signature { function, parameters, .. } = signature;
        let names = || parameters.iter().map(|(name, _)| *name);
        let usage = || format!("the parameters are ({})", names().collect::<Vec<_>>().join(", "));
        let given = positional.len();
        let mut positional = positional.into_iter();
        let mut bound: SmallVec<[Option<Arg>; 10]> = positional.by_ref().take(signature.positional).map(Some).collect();
        bound.resize(parameters.len(), None);
        if signature.variadic {
            let rest = positional.as_slice();
            let ends = rest.first().zip(rest.last());
            let span = ends.map_or(self.span, |(first, last)| Span { end: last.span.end, ..first.span });
            bound[signature.positional] = Some(Arg { val: self.tuple(positional.map(|arg| arg.val).collect())?, span });
        } else if let Some(extra) = positional.next() {
            let message = format!("too many arguments: `{function}` takes {}, not {given}", signature.positional);
            return Err(Mistake::new(extra.span, message).advise(usage()));
        }
        for (name, arg) in keywords {
            let Some(index) = names().position(|known| known == name) else {
                let mistake = Mistake::new(arg.span, format!("`{function}` has no parameter `{name}`"));
                return Err(mistake.advise(usage()).suggest(name, names()));
            };
            match &mut bound[index] {
                // `x.reshape(shape=(4, 8))` names what is usually spread.
                Some(rest) if signature.variadic && index == signature.positional && rest.val.items().is_empty() => {
                    *rest = arg;
                }
                Some(_) => return Err(Mistake::new(arg.span, format!("`{function}` is given `{name}` twice"))),
                empty => *empty = Some(arg),
            }
        }
        match parameters.iter().zip(&bound).find(|((_, optional), arg)| !optional && arg.is_none()) {
            Some(((name, _), _)) => {
                Err(self.error(format!("`{function}` needs an argument for `{name}`")).advise(usage()))
            }
            None => Ok(bound),
        }
    }
}
