SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
-- A slow store keeps the client from reading. The backstop frees the application from one that is frozen.
SET LOCAL idle_in_transaction_session_timeout = '10min';
SET LOCAL tcp_user_timeout = '10min';
-- With another value, planning a query on a partition locks its parent.
SET LOCAL constraint_exclusion = partition;
