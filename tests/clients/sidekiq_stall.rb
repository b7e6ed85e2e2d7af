# Sidekiq's own worker, at its defaults, through a stall. SIGUSR1 says that the stall has begun.
require "sidekiq"

class Note
  include Sidekiq::Worker

  def perform(number)
    File.write("started", "#{number}\n", mode: "a")
    sleep 0.01 until File.exist?("stalled")
    File.write("finished", "#{number}\n", mode: "a")
  end
end

def lines_of(name)
  File.exist?(name) ? File.readlines(name).map(&:to_i) : []
end

def await(what)
  deadline = Time.now + 25
  sleep 0.02 until yield || Time.now > deadline
  raise "gave up waiting until #{what}" unless yield
end

if __FILE__ == $PROGRAM_NAME
  $stdout.sync = true
  ENV["REDIS_URL"] = "redis://127.0.0.1:#{ENV.fetch("PORT")}"
  200.times { |number| Note.perform_async(number) }
  trap("USR1") { File.write("stalled", "") }
  worker = spawn(RbConfig.ruby, "-r", "sidekiq/cli", "-e", "cli = Sidekiq::CLI.instance; cli.parse; cli.run", "--", "-r", __FILE__)
  begin
    await("every thread has a job") { lines_of("started").size == 10 }
    puts "ready"
    await("every job has run") { lines_of("finished").size >= 200 }
  ensure
    Process.kill("KILL", worker)
  end
  raise "some jobs ran twice" unless lines_of("finished").sort == (0...200).to_a
  raise "no worker timed out" if Sidekiq.redis { |redis| redis.info("stats")["pops_put_back"] }.to_i.zero?

  puts "done"
end
