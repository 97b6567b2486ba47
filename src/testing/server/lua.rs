//! Runs scripts on Lua 5.1, and converts values as Redis does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use mlua::{Function, Lua, LuaOptions, StdLib, Value, Variadic};

use super::resp::Reply;
use super::store::Store;

thread_local! {
    /// Starting Lua and compiling the scripts costs as much as hundreds of calls, so it is done once.
    static INTERPRETER: mlua::Result<Interpreter> = Interpreter::new();
}

/// The library has a few scripts and a tiny one for each incarnation, and Lua has room for only so many.
const MOST_KEPT: usize = 256;

struct Interpreter {
    lua: Lua,
    runner: Function,
    /// The keys of the node whose script is running.
    store: Rc<RefCell<Store>>,
    /// By source and by SHA-1.
    digests: RefCell<BTreeMap<Vec<u8>, String>>,
    compiled: RefCell<BTreeMap<String, Function>>,
}

/// Compiles a script on this thread, and returns its SHA-1.
pub(super) fn load(source: &[u8]) -> Result<String, Reply> {
    with_interpreter(|interpreter| interpreter.load(source))
}

/// Runs the script whose SHA-1 is `digest`.
pub(super) fn run(
    digest: &str,
    source: &[u8],
    keys: &[&[u8]],
    args: &[&[u8]],
    store: &mut Store,
) -> Reply {
    let reply = with_interpreter(|interpreter| {
        let script = interpreter.compile(digest, source)?;
        let (keys, args) = (interpreter.list(keys)?, interpreter.list(args)?);
        *interpreter.store.borrow_mut() = std::mem::take(store);
        let result = interpreter.runner.call((script, keys, args));
        *store = interpreter.store.take();
        to_reply(result?)
    });
    reply.unwrap_or_else(|error| error)
}

fn with_interpreter<T>(work: impl FnOnce(&Interpreter) -> mlua::Result<T>) -> Result<T, Reply> {
    let result =
        INTERPRETER.try_with(|interpreter| work(interpreter.as_ref().map_err(Clone::clone)?));
    result
        .map_err(|_| Reply::error("ERR the thread is ending"))?
        .map_err(|error| Reply::Error(format!("ERR {error}")))
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua =
            Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::default())?;
        let store = Rc::new(RefCell::new(Store::default()));
        let current = Rc::clone(&store);
        let command = lua.create_function(move |lua, values: Variadic<Value>| {
            let reply = match values.iter().map(to_word).collect::<Option<Vec<_>>>() {
                Some(words) => {
                    current.borrow_mut().run(&words.iter().map(Vec::as_slice).collect::<Vec<_>>())
                }
                None => {
                    Reply::error("ERR Lua redis lib command arguments must be strings or integers")
                }
            };
            to_lua(lua, reply)
        })?;
        let runner = lua.load(include_str!("sandbox.lua")).set_name("@sandbox").call(command)?;
        Ok(Self { lua, runner, store, digests: RefCell::default(), compiled: RefCell::default() })
    }

    fn load(&self, source: &[u8]) -> mlua::Result<String> {
        if let Some(digest) = self.digests.borrow().get(source) {
            return Ok(digest.clone());
        }
        let digest = redis::Script::new(&String::from_utf8_lossy(source)).get_hash().to_owned();
        self.compile(&digest, source)?;
        self.digests.borrow_mut().insert(source.to_vec(), digest.clone());
        Ok(digest)
    }

    fn compile(&self, digest: &str, source: &[u8]) -> mlua::Result<Function> {
        if let Some(script) = self.compiled.borrow().get(digest) {
            return Ok(script.clone());
        }
        if self.compiled.borrow().len() >= MOST_KEPT {
            drop((self.digests.take(), self.compiled.take()));
        }
        let script = self.lua.load(source).set_name("@user_script").into_function()?;
        self.compiled.borrow_mut().insert(digest.to_owned(), script.clone());
        Ok(script)
    }

    fn list(&self, words: &[&[u8]]) -> mlua::Result<mlua::Table> {
        self.lua.create_sequence_from(words.iter().map(mlua::LuaString::wrap))
    }
}

fn to_word(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => Some(text.as_bytes().to_vec()),
        Value::Integer(number) => Some(number.to_string().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Int(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) | Reply::Map(items) | Reply::Push(items) => {
            let items = items
                .into_iter()
                .map(|item| to_lua(lua, item))
                .collect::<mlua::Result<Vec<_>>>()?;
            Value::Table(lua.create_sequence_from(items)?)
        }
    })
}

fn to_reply(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Int(1),
        Value::Integer(number) => Reply::Int(number),
        // Redis drops the fraction.
        Value::Number(number) => Reply::Int(number as i64),
        Value::String(text) => Reply::bulk(text.as_bytes()),
        Value::Table(table) => {
            if let Some(text) = table.raw_get("err")? {
                Reply::Error(text)
            } else if let Some(text) = table.raw_get("ok")? {
                Reply::Status(text)
            } else {
                Reply::Array(
                    table
                        .sequence_values()
                        .map(|item| to_reply(item?))
                        .collect::<mlua::Result<_>>()?,
                )
            }
        }
        _ => Reply::Nil,
    })
}
