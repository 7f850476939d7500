PRAGMA application_id = 1347111252;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE labels (run INTEGER PRIMARY KEY, path TEXT NOT NULL, note TEXT);
INSERT INTO "labels" VALUES(1,'fast.py',NULL);
INSERT INTO "labels" VALUES(2,'src/k.py','a small GPU');
INSERT INTO "labels" VALUES(3,'src/k.py',NULL);
CREATE TABLE outcomes (id INTEGER PRIMARY KEY, sha256 TEXT NOT NULL, json TEXT NOT NULL);
INSERT INTO "outcomes" VALUES(1,'13e93950f3555bb08034bf7bb35ecc5ff6617694892366131949778eb131ad95','{"@type":"Result","file":"fast.py","problem":"histogram_v2","board":"histogram_v2","source_sha256":"92409421a6c5748fad42f4459612a0d5656a6d700d219a2472cfad50daae6953","findings":[],"environment":{"@type":"Environment","device":"cuda","name":"NVIDIA H100 80GB HBM3","python":"3.12","torch":"2.11","memory_bytes":85899345920,"uuid":"gpu-0","sm":90,"driver":"580","nvcc":"13.0","l2_bytes":0},"cases_run":11,"cases_skipped":0,"benchmarks":[{"@type":"Benchmark","spec":{"size":10485760,"contention":10,"seed":8841},"samples_us":[9.0,9.0,9.0],"scored":true,"bytes_moved":10487808,"rivals_us":{"eager":200.0}}],"score_us":9.0,"launches":[{"@type":"Launch","name":"kernel","count":1,"total_us":9}],"resources":[],"output":"","builds":[],"scoring":"last of contention: 10; seed: 8841; size: 10485760","sources":{"@type":"Sources","files":{"fast.py":"92409421a6c5748fad42f4459612a0d5656a6d700d219a2472cfad50daae6953"},"bundle":"92409421a6c5748fad42f4459612a0d5656a6d700d219a2472cfad50daae6953"},"coverage":{"@type":"Coverage","tests":{"@type":"Tally","whole":5,"failed":0,"sampled":0,"not_run":0,"why":{}},"scored":{"@type":"Tally","whole":1,"failed":0,"sampled":0,"not_run":0,"why":{}},"others":{"@type":"Tally","whole":5,"failed":0,"sampled":0,"not_run":0,"why":{}},"strict":{"@type":"Tally","whole":3,"failed":0,"sampled":0,"not_run":0,"why":{}},"is_complete":true,"is_official":true}}');
INSERT INTO "outcomes" VALUES(2,'2a6aeec3231a82ffd9f6bfe77f62c02d883e919f2759e69e3b19580ef70c2aea','{"@type":"Result","file":"src/k.py","problem":"histogram_v2","board":"histogram_v2","source_sha256":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478","findings":[],"environment":{"@type":"Environment","device":"cuda","name":"NVIDIA H100 80GB HBM3","python":"3.12","torch":"2.11","memory_bytes":3145728,"uuid":"gpu-0","sm":90,"driver":"580","nvcc":"13.0","l2_bytes":0},"cases_run":5,"cases_skipped":6,"benchmarks":[{"@type":"Benchmark","spec":{"size":100000,"contention":10,"seed":1212},"samples_us":[12.0,12.0,12.0],"scored":false,"bytes_moved":102048,"rivals_us":{"eager":200.0}}],"launches":[{"@type":"Launch","name":"kernel","count":1,"total_us":12}],"resources":[],"output":"","builds":[],"scoring":"last of contention: 10; seed: 8841; size: 10485760","sources":{"@type":"Sources","files":{"k.py":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478"},"bundle":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478"},"skipped":[{"size":10485760,"contention":10,"seed":8841},{"size":2621440,"contention":40,"seed":3411},{"size":2621440,"contention":10,"seed":8841},{"size":1310720,"contention":10,"seed":6252},{"size":5242880,"contention":10,"seed":6252},{"size":2621440,"contention":90,"seed":8753}],"coverage":{"@type":"Coverage","tests":{"@type":"Tally","whole":5,"failed":0,"sampled":0,"not_run":0,"why":{}},"scored":{"@type":"Tally","whole":0,"failed":0,"sampled":0,"not_run":1,"why":{"too-little-memory":1}},"others":{"@type":"Tally","whole":0,"failed":0,"sampled":0,"not_run":5,"why":{"too-little-memory":5}},"strict":{"@type":"Tally","whole":3,"failed":0,"sampled":0,"not_run":0,"why":{}},"is_complete":false,"is_official":false}}');
INSERT INTO "outcomes" VALUES(3,'0d970d2642bfc6d70d99a0cef3ef326b8fd81080e64f5db522556cfacdf1f902','{"@type":"Result","file":"src/k.py","problem":"histogram_v2","board":"histogram_v2","source_sha256":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478","findings":[],"environment":{"@type":"Environment","device":"cuda","name":"NVIDIA H100 80GB HBM3","python":"3.12","torch":"2.11","memory_bytes":85899345920,"uuid":"gpu-0","sm":90,"driver":"580","nvcc":"13.0","l2_bytes":0},"cases_run":1,"cases_skipped":0,"benchmarks":[{"@type":"Benchmark","spec":{"size":10485760,"contention":10,"seed":8841},"samples_us":[12.0,12.0,12.0],"scored":true,"bytes_moved":10487808,"rivals_us":{"eager":200.0}}],"score_us":12.0,"launches":[{"@type":"Launch","name":"kernel","count":1,"total_us":12}],"resources":[],"output":"","builds":[],"scoring":"last of contention: 10; seed: 8841; size: 10485760, checked only on the cases named","sources":{"@type":"Sources","files":{"k.py":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478"},"bundle":"eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478"},"selection":[{"size":10485760,"contention":10,"seed":8841}],"coverage":{"@type":"Coverage","tests":{"@type":"Tally","whole":0,"failed":0,"sampled":0,"not_run":5,"why":{"not-selected":5}},"scored":{"@type":"Tally","whole":1,"failed":0,"sampled":0,"not_run":0,"why":{}},"others":{"@type":"Tally","whole":0,"failed":0,"sampled":0,"not_run":0,"why":{}},"strict":{"@type":"Tally","whole":3,"failed":0,"sampled":0,"not_run":0,"why":{}},"is_complete":true,"is_official":false}}');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, kind TEXT NOT NULL,
        file TEXT NOT NULL, problem TEXT NOT NULL, scoring TEXT NOT NULL, gpu TEXT,
        verdict TEXT NOT NULL, score_us REAL, source_sha256 TEXT NOT NULL,
        is_wrong INTEGER NOT NULL, outcome INTEGER NOT NULL REFERENCES outcomes,
        side INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'2026-12-30T06:04:00+00:00','check','fast.py','histogram_v2','last of contention: 10; seed: 8841; size: 10485760','NVIDIA H100 80GB HBM3','pass',9.0,'92409421a6c5748fad42f4459612a0d5656a6d700d219a2472cfad50daae6953',0,1,0);
INSERT INTO "runs" VALUES(2,'2026-12-30T06:04:00+00:00','check','src/k.py','histogram_v2','last of contention: 10; seed: 8841; size: 10485760','NVIDIA H100 80GB HBM3','partial',NULL,'eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478',0,2,0);
INSERT INTO "runs" VALUES(3,'2026-12-30T06:04:00+00:00','check','src/k.py','histogram_v2','last of contention: 10; seed: 8841; size: 10485760, checked only on the cases named','NVIDIA H100 80GB HBM3','pass',12.0,'eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478',0,3,0);
CREATE TABLE texts (sha256 TEXT PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "texts" VALUES('92409421a6c5748fad42f4459612a0d5656a6d700d219a2472cfad50daae6953','#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
def custom_kernel(case):
    return 9
');
INSERT INTO "texts" VALUES('eba1970783bd9968fa9118e3bdb06a5a067d752458c0b63917f6ab585aa99478','#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
def custom_kernel(case):
    return 12
');
CREATE INDEX by_score ON runs (problem, scoring, gpu, score_us);
CREATE INDEX wrong_sources ON runs (source_sha256) WHERE is_wrong;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',3);
COMMIT;
