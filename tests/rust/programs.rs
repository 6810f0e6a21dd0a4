//! Running and planning programs, and what comes back when they fail.

use std::pin::pin;
use std::time::Duration;

use arrayd_client::ndarray::{arr0, array};
use arrayd_client::num_complex::Complex;
use arrayd_client::{Arg, Client, ConnectOptions, DType, Device, ErrorCode, Request, Step};

use crate::server::Server;

#[tokio::test]
async fn steps_carry_every_kind_of_argument() {
    let (_server, client) = Server::start(&[]).await;
    let backwards = Arg::slice(Arg::NONE, None::<i64>, -1);
    let steps = [
        Step::new("a", "array").arg([[1, 2], [3, 4]]).kwarg("dtype", DType::Float32),
        Step::new("b", "getitem").arg(Arg::reference("a")).arg(Arg::ELLIPSIS).arg(backwards),
        Step::new("c", "multiply").arg(Arg::reference("b")).arg(Complex::new(0.0, 0.5)),
        Step::new("where", "nonzero").arg(vec![false, true, true]),
        Step::new("d", "take").arg(Arg::reference("x")).arg(Arg::reference("where.0")).kwarg("mode", "clip"),
        Step::new("e", "array").arg(u64::MAX),
    ];
    let request = Request::steps(steps).input("x", array![0.5, 1.5]).outputs(["e", "c", "d"]);
    let response = client.run(request).await.unwrap();

    assert!(response.outputs.iter().map(|(name, _)| name).eq(["e", "c", "d"]));
    let c = array![[1.0, 0.5], [2.0, 1.5]].mapv(|im: f32| Complex::new(0.0, im));
    assert_eq!(response.output("c").unwrap().view::<Complex<f32>>().unwrap(), c.into_dyn());
    assert_eq!(response.output("d").unwrap().view::<f64>().unwrap(), array![1.5, 1.5].into_dyn());
    assert_eq!(response.output("e").unwrap().view::<u64>().unwrap(), arr0(u64::MAX).into_dyn());
    assert_eq!(response.summary.device, "cpu");
}

#[tokio::test]
async fn a_value_is_weak_and_the_last_binding_of_a_name_counts() {
    let (_server, client) = Server::start(&[]).await;
    let request = Request::expr("x * k").value("x", 0).input("x", array![1f32, 2.0]).input("k", arr0(9.0));
    let product = client.eval(request.value("k", 0.5)).await.unwrap();
    assert_eq!(product.view::<f32>().unwrap(), array![0.5, 1.0].into_dyn());
}

#[tokio::test]
async fn a_program_may_have_several_outputs_or_none() {
    let (_server, client) = Server::start(&[]).await;
    let response = client.run(Request::expr("zeros(0), arange(2), zeros((2, 0))")).await.unwrap();
    let shapes: Vec<_> = response.outputs.iter().map(|(name, tensor)| (&name[..], tensor.shape())).collect();
    assert_eq!(shapes, [("result.0", &[0][..]), ("result.1", &[2]), ("result.2", &[2, 0])]);

    let response = client.run(Request::expr("save('a', ones(3)); 1").outputs([""; 0])).await.unwrap();
    assert!(response.outputs.is_empty());
    assert_eq!(response.summary.saved, [client.describe("a").await.unwrap()]);

    assert_eq!(client.eval(Request::expr("1, 2")).await.unwrap_err().code(), ErrorCode::InvalidArgument);
}

#[tokio::test]
async fn a_refusal_has_its_code_step_and_position() {
    let (_server, client) = Server::start(&[]).await;
    let error = client.eval(Request::expr("x = arange(10)\ny = take(x, [12])")).await.unwrap_err();
    assert_eq!((error.code(), error.step()), (ErrorCode::OutOfBounds, Some("y")));
    assert_eq!(error.position().map(|at| (at.line, at.column)), Some((2, 5)));
    assert!(error.to_string().contains("index 12 is out of bounds"), "{error}");

    let code = async |request| client.run(request).await.unwrap_err().code();
    assert_eq!(code(Request::expr("~1.5")).await, ErrorCode::UnsupportedDtype);
    assert_eq!(code(Request::expr("1").device(Device::Gpu)).await, ErrorCode::UnsupportedOnDevice);
    let endless = Request::expr("sum(hanning(10**13))").timeout(Duration::from_millis(50));
    assert_eq!(code(endless).await, ErrorCode::DeadlineExceeded);
}

#[tokio::test]
async fn a_plan_gives_shapes_until_data_decides_them() {
    let (_server, client) = Server::start(&[]).await;
    let request = |text| Request::expr(text).input("x", array![1f32, -2.0, 3.0]);
    let plan = client.plan(request("diff(x) * 2")).await.unwrap();
    assert_eq!((plan.outputs[0].dtype, plan.outputs[0].shape.clone()), (Some(DType::Float32), Some(vec![2])));
    assert_eq!((plan.stopped_at, &plan.stages.last().unwrap().shape[..]), (None, &[2][..]));

    let plan = client.plan(request("y = x[x > 0]; y + 1")).await.unwrap();
    assert_eq!((plan.stopped_at.as_deref(), &plan.outputs[0].shape), (Some("y"), &None));
}

#[tokio::test]
async fn the_catalogue_is_found_by_name_or_alias() {
    let (_server, client) = Server::start(&[]).await;
    assert!(client.ops().await.unwrap().iter().any(|op| op.name == "tril"));
    assert_eq!(client.op("concatenate").await.unwrap().name, "concat");
    let mode =
        client.op("take").await.unwrap().params.into_iter().find(|param| param.name == "mode").unwrap();
    assert!(mode.keyword_only && mode.default.unwrap().contains("raise"));
    assert!(client.op("tkae").await.unwrap_err().to_string().contains("\"take\""));
}

#[tokio::test]
async fn calls_run_at_once_on_clones() {
    let (_server, client) = Server::start(&[]).await;
    let mut tasks = tokio::task::JoinSet::new();
    for n in 0..32i64 {
        let client = client.clone();
        tasks.spawn(async move {
            client.put(&format!("n{n}"), arr0(n)).await.unwrap();
            let square = client.eval(Request::expr("load(name) ** 2").value("name", format!("n{n}"))).await;
            assert_eq!(square.unwrap().view::<i64>().unwrap(), arr0(n * n).into_dyn());
        });
    }
    tasks.join_all().await;
}

#[tokio::test]
async fn a_client_outlives_a_restart_of_its_server() {
    let (server, client) = Server::start(&[]).await;
    let address = server.address.clone();
    drop(server);
    for _ in 0..2 {
        assert_eq!(client.eval(Request::expr("1")).await.unwrap_err().code(), ErrorCode::Unavailable);
    }
    assert_eq!(Client::connect(&address).await.unwrap_err().code(), ErrorCode::Unavailable);

    let _server = Server::listen(&address, &[]);
    assert_eq!(client.eval(Request::expr("1")).await.unwrap().dtype(), DType::Int64);
}

#[tokio::test]
async fn a_client_waits_for_a_server_that_is_not_up_yet() {
    let address = Server::listen("127.0.0.1:0", &[]).address.clone();
    let options = ConnectOptions::default().token("s3cret").retries(100);
    let mut connecting = pin!(Client::connect_with(&address, options.clone()));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut connecting).await.is_err());

    let _server = Server::listen(&address, &[]);
    let client = connecting.await.unwrap();
    assert_eq!(client.eval(Request::expr("1")).await.unwrap().dtype(), DType::Int64);
    assert!(!format!("{options:?} {client:?}").contains("s3cret"));
}

#[tokio::test]
async fn every_call_can_run_on_another_task() {
    let (server, _) = Server::start(&[]).await;
    let address = server.address.clone();
    let calls = tokio::spawn(async move {
        let client = Client::connect(&address).await?;
        client.put("a", arr0(1)).await?;
        client.plan(Request::expr("load('a')")).await?;
        client.op("sum").await?;
        client.get("a").await?;
        client.describe("a").await?;
        client.renew("a").await?;
        client.delete("a").await?;
        client.list("").await
    });
    assert_eq!(calls.await.unwrap().unwrap(), []);
}

#[tokio::test]
async fn an_address_that_is_no_http_url_is_refused() {
    let (server, _) = Server::start(&[]).await;
    let address = &server.address;
    for url in [String::new(), format!("ftp://{address}"), format!("{address}/v1"), format!("{address}x")] {
        assert_eq!(Client::connect(&url).await.unwrap_err().code(), ErrorCode::InvalidArgument, "{url}");
    }
    Client::connect(&format!("http://{address}/")).await.unwrap();
}
